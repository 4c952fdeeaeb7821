//! The process that threadcrew spawns as a scripted agent. It is compiled separately with `rustc`.
//!
//! It relays lines between its standard streams and the test, whose `tcp://` URL is its first argument. The
//! sandbox forwards the port of such a URL. The first token of a line is the message type. Fields with arbitrary content
//! are hex-encoded.
//!
//! To the test: `pid PID NAMESPACE`, `in LINE`, `ran NUMBER CODE OUTPUT`.
//!
//! From the test: `out LINE`, `err TEXT`, `run NUMBER DIRECTORY COMMAND SHELL`, `exit CODE`.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    os::unix::process::CommandExt,
    process::{self, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

fn main() -> io::Result<()> {
    let url = std::env::args().nth(1).expect("the first argument is the test's URL");
    let socket = TcpStream::connect(url.trim_start_matches("tcp://"))?;
    socket.set_nodelay(true)?;
    let writer = Arc::new(Mutex::new(socket.try_clone()?));
    let send_line = move |line: String| drop(writer.lock().unwrap().write_all((line + "\n").as_bytes()));
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    send_line(format!("pid {} {}", process::id(), namespace.display()));

    let send_input = send_line.clone();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).for_each(|line| send_input(format!("in {line}")));
        process::exit(0);
    });

    for line in BufReader::new(socket).lines() {
        let line = line?;
        match line.split_once(' ').expect("the line starts with a message type and a space") {
            ("out", line) => io::stdout().write_all(format!("{line}\n").as_bytes())?,
            ("err", text) => eprintln!("{}", decode_hex(text)),
            ("exit", code) => process::exit(code.parse().expect("the exit code is an integer")),
            ("run", fields) => {
                let fields: Vec<_> = fields.split(' ').map(str::to_owned).collect();
                let send_line = send_line.clone();
                thread::spawn(move || {
                    let result = run_script(&decode_hex(&fields[1]), &decode_hex(&fields[2]), &decode_hex(&fields[3]));
                    send_line(format!("ran {} {result}", fields[0]));
                });
            }
            (message_type, _) => panic!("unknown message type {message_type}"),
        }
    }
    Ok(())
}

/// Runs `script` in its own process group, as real agents do. Returns the exit code and the hex-encoded output.
fn run_script(directory: &str, script: &str, shell: &str) -> String {
    let mut command = Command::new(shell);
    command.args(["-c", &format!("exec 2>&1\n{script}")]).current_dir(directory).stdin(Stdio::null()).process_group(0);
    let (code, output) = match command.output() {
        Ok(output) => (output.status.code().unwrap_or(-1), output.stdout),
        Err(error) => (127, error.to_string().into_bytes()),
    };
    format!("{code} {}", output.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn decode_hex(hex: &str) -> String {
    let parse_byte = |index| u8::from_str_radix(&hex[index..index + 2], 16).expect("the field is hexadecimal");
    String::from_utf8((0..hex.len()).step_by(2).map(parse_byte).collect()).expect("the field is UTF-8")
}
