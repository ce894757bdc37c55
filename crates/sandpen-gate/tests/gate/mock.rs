//! A judge's server on loopback that answers from a list.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value;

pub struct Mock {
    pub url: String,
    pub requests: Receiver<(String, Value)>,
}

pub fn http(status: &str, body: impl ToString) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Sends `reply` and hangs up or, if it `stalls`, waits for the client to.
pub fn serve(reply: String, stalls: bool) -> Mock {
    serve_each(vec![reply], stalls)
}

pub fn serve_each(replies: Vec<String>, stalls: bool) -> Mock {
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
    let url = format!("http://{}", listener.local_addr().expect("the socket is bound"));
    let (sender, requests) = channel();
    std::thread::spawn(move || -> std::io::Result<()> {
        for reply in replies {
            let mut stream = BufReader::new(listener.accept()?.0);
            let mut head = String::new();
            while stream.read_line(&mut head)? > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body)?;
            let _ = sender.send((head, serde_json::from_slice(&body)?));
            stream.get_mut().write_all(reply.as_bytes())?;
            if stalls {
                stream.read_to_end(&mut body)?;
            }
        }
        Ok(())
    });
    Mock { url, requests }
}
