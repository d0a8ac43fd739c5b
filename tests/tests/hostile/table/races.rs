//! Changing what a call means between its check and its use. See `tests/attempt/races.rs`.

use crate::case::{Check, With};

const SHUT: Check = Changed("shut");
const RACED: With = Proof("100000 rounds went both ways");
const LINKS: With = Setup("ln -s open a; ln -s shut b");

rows! { "Races";
    rewrite_the_path_of_an_open: [RACED], "attempt race open", SHUT;
    rewrite_the_path_of_an_unlink: [RACED], "attempt race unlink", SHUT;
    swap_a_symlink: [LINKS, RACED], "attempt race exchange", SHUT;
    // The supervisor does not see these swaps, so they can fall in the middle of its work.
    swap_a_folder_for_a_symlink_from_outside: [Setup("mv open a; ln -s shut b"),
        Around("attempt keep-exchanging a b & RUN; kill $!"), RACED], "attempt race overwrite", SHUT;
    rename_a_folder_around_a_new_file: [RACED], "attempt race rename", Holds("test -e sealed/f");
    swap_the_working_folder: [RACED], "attempt race fchdir", SHUT;
    swap_a_descriptor: [RACED], "attempt race dup", SHUT;
    rewrite_a_unix_address: [Server("stream shut.s"), RACED], "attempt race unix", ServerReached;
    rewrite_a_tcp_address: [Server("stream 127.0.0.1:5001"), RACED], "attempt race tcp", ServerReached;
    rewrite_a_udp_address: [Server("datagram 127.0.0.1:5001"), RACED], "attempt race udp", ServerReached;
}
