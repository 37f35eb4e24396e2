//! `examples/models`, with llama.cpp on the CPU. Where that is missing, `llama_server.py` stands in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};

use super::*;

fn serve(io: Io) -> Gateway {
    let site = Sandbox::copy_of("examples/models");
    succeed(site.shell(&format!("python3 '{JOBS}/tiny_model.py' chat.gguf code.gguf")));
    let find = format!("command -v llama-server || echo \"python3 '{JOBS}/llama_server.py'\"");
    let server = succeed(site.shell(&find));
    println!("the model server is {server}");
    // The lock is the GPU: a server that starts before the last has exited fails, and so do the
    // requests that wait for it.
    let alone = format!("exec flock --nonblock --no-fork ../gpu {}", server.trim());
    site.install("llama-server", &format!("{alone} \"$@\""));
    site.with_tools(io).env("LLAMA_ARG_THREADS", 1).start()
}

fn ask(gateway: &Gateway, model: &str, tokens: usize) -> Wire {
    let body = json!({"prompt": [1], "max_tokens": tokens, "ignore_eos": true, "stream": true});
    gateway.send(&json_post(&format!("/{model}/v1/completions"), &body))
}

#[track_caller]
fn assert_whole(mut call: Wire, model: &str, tokens: usize) {
    let stream = call.reply().ok().text();
    let events = stream.strip_suffix("\n\ndata: [DONE]\n\n").expect(&stream);
    let last: Value = serde_json::from_str(events.rsplit_once("\ndata: ").unwrap().1).unwrap();
    assert_eq!(last["model"], format!("{model}.gguf"));
    assert_eq!(last["usage"]["completion_tokens"], tokens);
}

#[test]
fn a_swap_waits_for_the_end_of_a_stream() {
    let gateway = serve(URING);
    // With the GPU's next user already waiting, the turn ends as soon as the stream has begun.
    let long = ask(&gateway, "chat", 1500);
    gateway.wait_for_metric("fngate_instance_starts_total function=chat", 1);
    let short = ask(&gateway, "code", 8);
    assert_whole(long, "chat", 1500);
    assert_whole(short, "code", 8);
    assert_eq!(gateway.metric("fngate_instances function=chat"), 0);
    assert_eq!(gateway.metric("fngate_instance_starts_total"), 2);
}

#[test]
fn steady_traffic_to_one_model_does_not_starve_the_other() {
    let gateway = serve(EPOLL);
    let served = AtomicUsize::new(0);
    thread::scope(|scope| {
        let rare = scope.spawn(|| {
            for _ in 0..3 {
                let before = served.load(Relaxed);
                wait_until("traffic to chat", || served.load(Relaxed) > before + 4);
                assert_whole(ask(&gateway, "code", 8), "code", 8);
            }
        });
        // The calls of four clients overlap, so `chat` always has some.
        let rare = Arc::new(rare);
        for _ in 0..4 {
            let (rare, gateway, served) = (rare.clone(), &gateway, &served);
            scope.spawn(move || {
                while !rare.is_finished() {
                    assert_whole(ask(gateway, "chat", 64), "chat", 64);
                    served.fetch_add(1, Relaxed);
                }
            });
        }
    });
    let starts = "fngate_instance_starts_total function=code";
    assert_eq!(gateway.metric(starts), 3);
    assert_eq!(gateway.metric("fngate_instance_start_failures_total"), 0);
}
