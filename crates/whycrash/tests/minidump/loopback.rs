//! A web server on the loopback interface that behaves as a test tells it to.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub enum Reply {
    File(Vec<u8>),
    Status(u16),
    Redirect(String),
    /// Announces the whole file, and sends half.
    Half(Vec<u8>),
    Silence,
    /// Sends a byte now and then, for ever.
    Trickle,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

type Replies = dyn Fn(&str) -> Reply + Send + Sync;

impl Server {
    /// It also acts as a proxy, which answers for every host itself.
    pub fn new(reply: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, reply) = (Arc::clone(&server.requests), Arc::new(reply));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, reply) = (Arc::clone(&requests), Arc::clone(&reply));
                thread::spawn(move || serve(&stream, &requests, &*reply));
            }
        });
        server
    }

    /// The paths that have been asked for.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(mut stream: &TcpStream, requests: &Mutex<Vec<String>>, reply: &Replies) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let path = loop {
        let head: Vec<String> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
        requests.lock().unwrap().push(target.to_owned());
        if !head[0].starts_with("CONNECT") {
            break target.to_owned();
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    };
    let head = |status: u16, length: usize, more: &str| {
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{more}\r\n").into_bytes()
    };
    match reply(&path) {
        Reply::File(bytes) => stream.write_all(&[head(200, bytes.len(), ""), bytes].concat()),
        Reply::Status(status) => stream.write_all(&head(status, 0, "")),
        Reply::Redirect(target) => stream.write_all(&head(302, 0, &format!("Location: {target}\r\n"))),
        Reply::Half(bytes) => stream.write_all(&[&head(200, bytes.len(), ""), &bytes[..bytes.len() / 2]].concat()),
        // Returns when the client hangs up.
        Reply::Silence => {
            lines.for_each(drop);
            Ok(())
        }
        Reply::Trickle => {
            stream.write_all(&head(200, 1 << 20, ""))?;
            loop {
                stream.write_all(b"M")?;
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
}

/// An address that refuses connections for as long as the sockets live: its port is the client's end of a connection.
pub fn closed_port() -> (String, (TcpListener, TcpStream)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (format!("http://{}", client.local_addr().unwrap()), (listener, client))
}
