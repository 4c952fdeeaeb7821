//! The network of sandboxed commands: the namespace, the forwarded ports and the proxy.
#![cfg(target_os = "linux")]

use std::{fs, process::Command};

use crate::support::{agent::Turn, http_server::TestServer, project::write_file, *};

/// curl's exit code for a refused connection.
const CONNECTION_FAILED: i32 = 7;

async fn create_setup(settings: &str) -> Setup {
    Setup::for_discord().await.with_config("runtimes.scripted.launcher = 'sandbox'").with_config(settings)
}

async fn start_builder_turn(setup: Setup) -> (TestHarness, Turn) {
    let harness = setup.start_harness().await;
    let builder = harness.wait_for_builder_turn(&harness.assign_task("142").await).await;
    (harness, builder)
}

async fn run_curl(turn: &Turn, arguments: &str) -> (i32, String) {
    turn.run_shell(&format!("curl --silent --globoff {arguments}")).await
}

/// Returns an IPv4 address of this machine that is not on the loopback interface.
fn find_interface_address() -> String {
    let output = String::from_utf8(Command::new("hostname").arg("-I").output().unwrap().stdout).unwrap();
    output
        .split_whitespace()
        .find(|address| address.contains('.'))
        .expect("this machine has an IPv4 address")
        .to_owned()
}

#[tokio::test]
#[ignore = "needs bubblewrap, curl and IPv6"]
async fn host_ports_are_forwarded_across_address_families_and_other_ports_are_closed() {
    let (ipv4, ipv6) = (TestServer::start("127.0.0.1").await, TestServer::start("::1").await);
    let (unlisted, ports) = (TestServer::start("127.0.0.1").await, [ipv4.address.port(), ipv6.address.port()]);
    let settings =
        format!("projects.web = {{ host_ports = {ports:?}, setup = 'curl -s {} >seen' }}", ipv4.format_url());
    let (_harness, builder) = start_builder_turn(create_setup(&settings).await).await;

    assert_eq!(builder.run_shell("cat seen").await.1, "ok");
    for (host, port) in ["localhost", "127.0.0.1", "[::1]"].into_iter().flat_map(|host| ports.map(|port| (host, port)))
    {
        assert_eq!(run_curl(&builder, &format!("http://{host}:{port}")).await, (0, "ok".into()), "{host}:{port}");
    }
    assert_eq!(run_curl(&builder, &unlisted.format_url()).await.0, CONNECTION_FAILED);
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn proxy_refuses_unlisted_loopback_port_and_names_setting() {
    let (listed, unlisted) = (TestServer::start("127.0.0.1").await, TestServer::start("127.0.0.1").await);
    let (listed_port, unlisted_port) = (listed.address.port(), unlisted.address.port());
    let (harness, builder) =
        start_builder_turn(create_setup(&format!("projects.web.host_ports = {listed_port}")).await).await;

    for host in ["127.0.0.1", "LocalHost", "app.localhost", "0.0.0.0", "[::ffff:127.0.0.1]"] {
        let output =
            run_curl(&builder, &format!("--noproxy '' -w '%{{http_code}}' http://{host}:{unlisted_port}")).await.1;
        assert_contains(&output, "add it to the project's `host_ports` in threadcrew.toml\n403");
        let arguments = format!("--noproxy '' --proxytunnel -w '%{{http_connect}}' http://{host}");
        assert_eq!(run_curl(&builder, &format!("{arguments}:{unlisted_port}")).await.1, "403", "{host}");
        assert_eq!(run_curl(&builder, &format!("{arguments}:{listed_port}")).await.1, "ok200", "{host}");
    }
    assert_eq!(unlisted.list_requests(), [""; 0]);
    harness.process.wait_for_log(&format!("refused a connection of project web to localhost:{unlisted_port}")).await;

    assert_contains(&run_curl(&builder, "-w '%{http_code}' $http_proxy").await.1, "standard IP address as host\n400");
}

#[tokio::test]
#[ignore = "needs bubblewrap, curl and a network interface"]
async fn other_hosts_are_reachable_only_through_proxy() {
    let server = TestServer::start(&find_interface_address()).await;
    let settings = format!("projects.web.allowed_hosts = '{}'", server.address.ip());
    let (_harness, builder) = start_builder_turn(create_setup(&settings).await).await;
    let url = server.format_url();

    assert_eq!(run_curl(&builder, &format!("--noproxy '*' {url}")).await.0, CONNECTION_FAILED);
    assert_eq!(run_curl(&builder, &format!("{url}a?b=c {url}d")).await, (0, "okok".into()));
    assert_eq!(server.list_requests(), ["GET /a?b=c -", "GET /d -"]);
    builder.run_shell("head -c 5000000 /dev/urandom >/tmp/body").await;
    for options in ["", "--proxytunnel", "-H 'Transfer-Encoding: chunked'"] {
        let arguments = format!("{options} --data-binary @/tmp/body {url} | cmp - /tmp/body");
        assert_eq!(run_curl(&builder, &arguments).await, (0, String::new()), "{options}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, curl and a network interface"]
async fn upstream_proxy_receives_requests_with_credentials_that_sandbox_lacks() {
    let (server, upstream) = (TestServer::start(&find_interface_address()).await, TestServer::start("127.0.0.1").await);
    let (address, upstream_url) = (server.address, format!("http://ana:made-up@{}", upstream.address));
    let create_proxied_setup = async |excluded_hosts: &str| {
        let settings =
            format!("runtimes.scripted.env = 'HTTPS_PROXY'\nprojects.web.allowed_hosts = '{}'", address.ip());
        let setup = create_setup(&settings).await.with_env_var("NO_PROXY", excluded_hosts);
        write_file(&setup.resolve_path("home/.npmrc"), &format!("fund=false\nhttps-proxy={}\n", upstream.format_url()));
        setup.with_env_var("HTTP_PROXY", &upstream_url).with_env_var("HTTPS_PROXY", &upstream_url)
    };
    let requests = format!("http://{address}/a --next --silent --proxytunnel http://{address}/b");
    let expected_requests =
        [format!("GET http://{address}/a Basic YW5hOm1hZGUtdXA="), format!("CONNECT {address} Basic YW5hOm1hZGUtdXA=")];

    let (_harness, builder) = start_builder_turn(create_proxied_setup("127.0.0.1").await).await;
    assert_eq!(run_curl(&builder, &requests).await, (0, "okok".into()));
    assert_eq!(upstream.list_requests(), expected_requests);
    assert_eq!(server.list_requests(), ["GET /b -"]);
    assert_eq!(builder.run_shell("env | grep made-up; cat ~/.npmrc").await.1, "fund=false\n");
    assert_eq!(run_curl(&builder, &upstream.format_url()).await.0, CONNECTION_FAILED);

    let (_harness, builder) =
        start_builder_turn(create_proxied_setup(&format!("127.0.0.1,{}", address.ip())).await).await;
    assert_eq!(run_curl(&builder, &requests).await, (0, "okok".into()));
    assert_eq!(upstream.list_requests(), expected_requests);
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn loopback_urls_in_configuration_are_forwarded_to_commands_that_receive_them() {
    let mut servers = Vec::new();
    for _ in 0..6 {
        servers.push(TestServer::start("127.0.0.1").await);
    }
    let urls = Vec::from_iter(servers.iter().map(TestServer::format_url));
    let script = format!("for url in {}; do curl -s $url || printf closed; echo; done", urls.join(" "));
    let setup = create_setup(&format!("projects.web.setup = '({script}) >seen'")).await;
    // Name the runtime `claude`, so that the agent receives that preset's variables and settings.
    let runtime = format!(
        "runtime = 'claude'\n[runtimes.claude]\ncommand = {:?}\nenv = 'SHOP_URL'\nsandbox_read = '~/.pip/pip.conf'",
        setup.agents.get_command()
    );
    let setup =
        setup.with_config(&runtime).with_env_var("SHOP_URL", &urls[0]).with_env_var("ANTHROPIC_BASE_URL", &urls[3]);
    write_file(&setup.resolve_path("home/.npmrc"), &format!("registry={}\n", urls[1]));
    write_file(&setup.resolve_path("home/.pip/pip.conf"), &format!("[global]\nindex-url = {}\n", urls[2]));
    let deny_rule = format!("Bash(curl {}*)", urls[5]);
    let settings = serde_json::json!({ "env": { "URL": urls[4] }, "permissions": { "deny": [deny_rule] } });
    write_file(&setup.resolve_path("home/.claude/settings.json"), &settings.to_string());
    let (_harness, builder) = start_builder_turn(setup).await;

    assert_eq!(builder.run_shell("cat seen").await.1, "ok\nok\nok\nclosed\nclosed\nclosed\n");
    assert_eq!(builder.run_shell(&script).await.1, "ok\n".repeat(5) + "closed\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap and Perl"]
async fn two_sandboxes_and_host_listen_on_same_port() {
    let server = TestServer::start("127.0.0.1").await;
    let script = format!(
        "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => q({}), Listen => 1) or die; \
         exit if fork; close STDOUT; close STDERR; sleep'",
        server.address
    );
    let (_first_harness, first) = start_builder_turn(create_setup("").await).await;
    let (_second_harness, second) = start_builder_turn(create_setup("").await).await;

    assert_eq!([first.run_shell(&script).await.0, second.run_shell(&script).await.0], [0, 0]);
    assert_ne!(first.run_shell(&script).await.0, 0, "the first listener is still open");
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn open_network_shares_host_namespace_without_proxy() {
    let server = TestServer::start("127.0.0.1").await;
    let (_harness, builder) = start_builder_turn(create_setup("projects.web.network = 'open'").await).await;

    assert_eq!(run_curl(&builder, &server.format_url()).await, (0, "ok".into()));
    assert_eq!(builder.run_shell("env | grep -i _proxy").await.1, "");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn sandbox_starts_after_executable_is_replaced_and_command_inherits_no_descriptor() {
    let mut setup = create_setup("").await;
    let executable = setup.resolve_path("threadcrew");
    fs::hard_link(&setup.executable, &executable).unwrap();
    setup.executable.clone_from(&executable);
    let harness = setup.start_harness().await;
    fs::remove_file(&executable).unwrap();
    write_file(&executable, "another version");

    let builder = harness.wait_for_builder_turn(&harness.assign_task("142").await).await;

    assert_eq!(builder.run_shell("test -e /proc/self/fd/3 || test -e /proc/self/fd/4").await.0, 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn loopback_proxy_in_settings_is_not_forwarded() {
    let (agent_proxy, package_proxy) = (TestServer::start("127.0.0.1").await, TestServer::start("127.0.0.1").await);
    let setup = create_setup("").await;
    let command = setup.agents.get_command();
    let setup = setup.with_config(&format!(
        "runtime = 'claude'\n[runtimes.claude]\ncommand = {command:?}\nsandbox_read = '~/.npmrc'"
    ));
    write_file(&setup.resolve_path("home/.npmrc"), &format!("https-proxy={}\n", package_proxy.format_url()));
    let settings = format!(r#"{{"env":{{"HTTPS_PROXY":"{}"}}}}"#, agent_proxy.format_url());
    write_file(&setup.resolve_path("home/.claude/settings.json"), &settings);
    let (_harness, builder) = start_builder_turn(setup).await;

    for proxy in [agent_proxy, package_proxy] {
        assert_eq!(run_curl(&builder, &proxy.format_url()).await.0, CONNECTION_FAILED);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn doctor_names_host_port_that_failing_check_connects_to() {
    let (database, unused) = (TestServer::start("127.0.0.1").await, TestServer::start("127.0.0.1").await);
    let port = database.address.port();
    // The check prints nothing that could reveal the cause.
    let setup = create_setup(&format!("projects.web.check = 'curl -s http://localhost:{port} >/dev/null'")).await;
    let run_doctor = async |setup: &Setup| {
        let output = setup.build_command(&["doctor", "--no-agents", "--checks"]).output().await.unwrap();
        String::from_utf8(output.stdout).unwrap()
    };

    let output = run_doctor(&setup).await;
    assert_contains(&output, &format!("add {port} to `host_ports` under [projects.web]"));
    assert_not_contains(&output, &format!("port {}", unused.address.port()));
    assert_eq!(database.list_requests(), [""; 0]);

    let setup = setup.with_config(&format!("projects.web.host_ports = {port}"));
    assert_contains(&run_doctor(&setup).await, ">/dev/null` passed");
}
