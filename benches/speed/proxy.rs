//! Times a download in the sandbox, through the proxy and with `network = "open"`.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    time::{Duration, Instant},
};

use crate::{
    memory::read_pss_mib,
    report::{Durations, Report, format_millis},
    support::*,
};

const CHUNK_BYTES: usize = 100_000;
const CHUNK_COUNT: u32 = 2000;
const RUN_COUNT: usize = 5;
/// Each link's name and the time that it takes for one chunk.
const LINKS: [(&str, Duration); 2] = [("unthrottled", Duration::ZERO), ("at 1 Gbit/s", Duration::from_micros(800))];

/// Serves 200 MB to each request, at one chunk per `chunk_interval`. Returns the port.
fn start_server(chunk_interval: Duration) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", CHUNK_BYTES * CHUNK_COUNT as usize)
                .unwrap();
            let (chunk, started_at) = (vec![0; CHUNK_BYTES], Instant::now());
            for index in 0..CHUNK_COUNT {
                std::thread::sleep((chunk_interval * index).saturating_sub(started_at.elapsed()));
                stream.write_all(&chunk).unwrap();
            }
        }
    });
    port
}

/// Returns the median time of a download, and the largest growth of threadcrew's memory during one in MiB.
async fn time_downloads(port: u16, settings: &str, curl_options: &str) -> (Duration, f64) {
    let setup = Setup::for_discord().await.with_config("runtimes.scripted.launcher = 'sandbox'");
    let harness = setup.with_config(settings).start_harness().await;
    let builder = harness.wait_for_builder_turn(&harness.assign_task("142").await).await;
    let command = format!("curl -fs -o /dev/null -w '%{{time_total}}' {curl_options} http://127.0.0.1:{port}/");
    let initial_mib = read_pss_mib(harness.process.get_pid());
    let (mut durations, mut peak_mib) = (Durations::default(), initial_mib);
    for _ in 0..RUN_COUNT {
        let mut download = std::pin::pin!(builder.run_shell(&command));
        let (exit_code, seconds) = loop {
            match tokio::time::timeout(Duration::from_millis(50), &mut download).await {
                Ok(result) => break result,
                Err(_) => peak_mib = peak_mib.max(read_pss_mib(harness.process.get_pid())),
            }
        };
        assert_eq!(exit_code, 0);
        durations.0.push(Duration::from_secs_f64(seconds.parse().unwrap()));
    }
    (durations.compute_median(), peak_mib - initial_mib)
}

pub async fn measure_download(report: &mut Report) {
    for (link, chunk_interval) in LINKS {
        let port = start_server(chunk_interval);
        let (direct, _) = time_downloads(port, "projects.web.network = 'open'", "").await;
        // These options make curl use a `CONNECT` tunnel, as it does for HTTPS.
        let settings = format!("projects.web.host_ports = {port}");
        let (proxied, growth_mib) = time_downloads(port, &settings, "--noproxy '' --proxytunnel").await;
        let added_percent = (proxied.div_duration_f64(direct) - 1.0) * 100.0;
        report.add_row(
            format!("A download of 200 MB {link}: direct / through the proxy"),
            format!(
                "{} / {} ({added_percent:+.0}%), with {growth_mib:.1} MiB more memory",
                format_millis(direct),
                format_millis(proxied)
            ),
        );
    }
}
