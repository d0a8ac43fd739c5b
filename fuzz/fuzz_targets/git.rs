//! A push, with the rest of the input as whatever the server says about it.
#![no_main]

use vaultsudo_git::{Graph, Order, is_fetch, prove};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    is_fetch(data);
    assert!(!Order::is_empty(data) || Order::read(&mut &data[..]).is_err());
    let mut rest = data;
    let Ok(order) = Order::read(&mut rest) else { return };
    _ = order.is_current(rest);
    order.confirmed(rest);
    if let Some(report) = order.rejection("no") {
        assert!(order.confirmed(&report).is_empty());
    }
    let proof = prove(&order, Graph::new(&order, rest), |_| Some(rest.into()));
    assert_eq!(proof.changes.len(), order.commands.len());
    assert!(!proof.log.contains(|it: char| it.is_control() && it != '\n'));
});
