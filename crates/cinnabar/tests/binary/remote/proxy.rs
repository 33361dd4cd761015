//! A TCP proxy that can lose what it carries.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub struct Proxy {
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    server: String,
    is_cut: bool,
    drops_answers: bool,
    ends: Vec<TcpStream>,
    carried: Vec<u8>,
}

impl Proxy {
    /// It listens on the same host as `server`.
    pub fn before(server: &str) -> Self {
        let listener = TcpListener::bind((server.split(':').next().unwrap(), 0)).unwrap();
        let state = Arc::new(Mutex::new(State { server: server.to_owned(), ..State::default() }));
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::clone(&state) };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut held = state.lock().unwrap();
                let Some(Ok(far)) = (!held.is_cut).then(|| TcpStream::connect(&held.server)) else { continue };
                for (source, sink, is_answer) in [(&near, &far, false), (&far, &near, true)] {
                    let (source, sink, state) =
                        (source.try_clone().unwrap(), sink.try_clone().unwrap(), Arc::clone(&state));
                    thread::spawn(move || pass(source, sink, is_answer, &state));
                }
                held.ends.extend([near, far]);
            }
        });
        proxy
    }

    /// All that has passed, either way.
    pub fn carried(&self) -> String {
        String::from_utf8_lossy(&self.state.lock().unwrap().carried).into_owned()
    }

    pub fn drop_answers(&self) {
        self.state.lock().unwrap().drops_answers = true;
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        state.ends.drain(..).for_each(|end| drop(end.shutdown(Shutdown::Both)));
    }

    pub fn mend(&self) {
        let mut state = self.state.lock().unwrap();
        (state.is_cut, state.drops_answers) = (false, false);
    }

    pub fn lead_to(&self, server: &str) {
        self.state.lock().unwrap().server = server.to_owned();
        self.mend();
    }
}

fn pass(mut source: TcpStream, mut sink: TcpStream, is_answer: bool, state: &Mutex<State>) {
    let mut bytes = vec![0; 65536];
    while let Ok(len @ 1..) = source.read(&mut bytes) {
        let is_dropped = {
            let mut state = state.lock().unwrap();
            state.carried.extend_from_slice(&bytes[..len]);
            is_answer && state.drops_answers
        };
        if !is_dropped && sink.write_all(&bytes[..len]).is_err() {
            break;
        }
    }
    drop(sink.shutdown(Shutdown::Write));
}
