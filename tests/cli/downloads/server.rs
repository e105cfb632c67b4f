//! An HTTP server on loopback that gives fixed answers, and remembers what it was asked.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Server {
    pub origin: String,
    answers: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

/// A whole answer. `headers` are lines without their ends.
pub fn answer(status: u16, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let length = body.len();
    let head = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\n");
    [head.as_bytes(), b"Connection: close\r\n\r\n", body].concat()
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { origin, ..Self::default() };
        let serving = server.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|c| serving.serve(c)));
        server
    }

    fn serve(&self, mut client: TcpStream) {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        let answer_for = |target| self.answers.lock().get(target).cloned();
        let bytes = request.split(' ').nth(1).and_then(answer_for);
        let mut bytes = bytes.unwrap_or_else(|| answer(404, &[], b""));
        let head = bytes.windows(4).position(|four| four == b"\r\n\r\n").map_or(0, |at| at + 4);
        if request.starts_with("HEAD ") {
            bytes.truncate(head);
        } else {
            // As on some mirrors of the hub, only the answer to HEAD has the headers `X-...`.
            let lines = bytes[..head].split_inclusive(|&byte| byte == b'\n');
            let kept: Vec<_> = lines.filter(|line| !line.starts_with(b"X-")).collect();
            bytes = [&kept.concat(), &bytes[head..]].concat();
        }
        self.requests.lock().push(request);
        _ = client.write_all(&bytes);
    }

    /// From now on, a request for `target` gets these bytes, and then the connection is closed.
    pub fn set(&self, target: &str, bytes: Vec<u8>) {
        self.answers.lock().insert(target.to_owned(), bytes);
    }

    pub fn remove(&self, target: &str) {
        self.answers.lock().remove(target).unwrap();
    }

    /// The heads of the requests since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock())
    }
}

/// An address at which nothing listens.
pub fn closed_origin() -> String {
    format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}
