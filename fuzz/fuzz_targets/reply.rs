//! A model's reply. Any split gives the same result, and what is sent holds only allowed calls.
#![no_main]

use vaultsudo_models::{Call, Reply, Step};

fn is_allowed(call: &Call) -> bool {
    call.arguments.is_ok() && call.name.len().is_multiple_of(2)
}

fn pass(data: &[u8], chunk: usize) -> (Vec<u8>, Vec<Call>, Option<String>) {
    let (mut reply, mut chunks) = (Reply::default(), data.chunks(chunk));
    let (mut sent, mut calls) = (Vec::new(), Vec::new());
    loop {
        match reply.step() {
            Ok(Step::Send(bytes)) => sent.extend(bytes),
            Ok(Step::Judge(call)) => {
                reply.settle(if is_allowed(&call) { Ok(()) } else { Err("no".into()) });
                calls.push(call);
            }
            Ok(Step::Read) => match chunks.next() {
                Some(chunk) => reply.push(chunk),
                None => reply.end(),
            },
            end => {
                reply.usage.cost();
                return (sent, calls, end.err());
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    vaultsudo_models::results(data);
    let whole = pass(data, usize::MAX);
    assert_eq!(pass(data, 1 + data.len() % 7), whole);
    let (sent, calls, fault) = whole;
    assert!(fault.is_some() || !calls.iter().all(is_allowed) || sent == data);
    assert!(pass(&sent, usize::MAX).1.iter().all(is_allowed));
});
