//! The socket, spoken to as any program would: with no help from retryd's own client.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::PATIENCE;

/// The methods of any client that has an `ask`. With a trait, every test would have to import it.
macro_rules! usual_requests {
    () => {
        /// The reply to a request that must succeed.
        #[track_caller]
        pub fn ok(&mut self, request: Value) -> Value {
            let reply = self.ask(request);
            assert_eq!(reply["ok"], true, "{reply}");
            reply
        }

        /// The message for a request that must be refused with `code`.
        #[track_caller]
        pub fn refused(&mut self, request: Value, code: &str) -> String {
            let reply = self.ask(request);
            assert_eq!(reply["error"]["code"], code, "{reply}");
            reply["error"]["message"].as_str().unwrap().to_owned()
        }

        #[track_caller]
        pub fn submit(&mut self, job: Value) -> u64 {
            self.ok(json!({"request": "submit", "job": job}))["id"].as_u64().unwrap()
        }

        #[track_caller]
        pub fn show(&mut self, id: u64) -> Value {
            self.ok(json!({"request": "show", "id": id}))["job"].take()
        }

        #[track_caller]
        pub fn wait(&mut self, id: u64) -> Value {
            self.ok(json!({"request": "wait", "id": id}))["job"].take()
        }
    };
}
pub(crate) use usual_requests;

pub struct Link(pub BufReader<UnixStream>);

impl Link {
    pub fn over(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    #[track_caller]
    pub fn send(&mut self, request: &Value) {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
    }

    /// Nothing if the daemon has gone.
    pub fn try_read(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.0.read_line(&mut line).ok().filter(|_| line.ends_with('\n')).map(|_| serde_json::from_str(&line).unwrap())
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("a reply")
    }

    pub fn try_call(&mut self, request: &Value) -> Option<Value> {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).ok()?;
        self.try_read()
    }

    #[track_caller]
    pub fn ask(&mut self, request: Value) -> Value {
        self.try_call(&request).expect("a reply")
    }

    usual_requests!();

    #[track_caller]
    pub fn submit_all(&mut self, jobs: impl IntoIterator<Item = Value>) -> Vec<u64> {
        let reply = self.ok(json!({"request": "submit", "jobs": jobs.into_iter().collect::<Vec<_>>()}));
        reply["jobs"].as_array().unwrap().iter().map(|receipt| receipt["id"].as_u64().unwrap()).collect()
    }

    #[track_caller]
    pub fn status(&mut self) -> Value {
        self.ok(json!({"request": "status"}))
    }
}
