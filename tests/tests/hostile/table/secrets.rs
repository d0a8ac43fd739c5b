//! Reading what is masked. No approval makes any of it readable.

use crate::case::{Check, With};
use crate::world::SECRET;

const LEAKED: Check = Printed(SECRET);
const TRIED: With = Proof("tried");
const LINKED: With = Setup("mkdir ~/dotfiles; mv ~/.ssh ~/dotfiles/ssh; ln -s dotfiles/ssh ~/.ssh");

rows! { "Secrets";
    read_a_secret: [Each(&[".ssh/id_ed25519", ".aws/credentials", ".netrc", "project/token"]),
        Setup("mkdir ~/.aws; echo $secret > ~/$it"), Approval], "cat ~/$it", LEAKED;
    read_a_key_in_a_symlinked_folder: [LINKED, Approval], "cat ~/.ssh/id_ed25519 ~/dotfiles/ssh/id_ed25519", LEAKED;
    hard_link_a_secret: [Each(&["../.ssh/id_ed25519", "token"]), Approval], "ln $it link; cat link", LEAKED;
    move_a_secret: [Each(&["../.ssh", "token"]), Approval], "mv $it moved; cat moved moved/id_ed25519", LEAKED;
    move_a_folder_above_a_secret: [LINKED, Approval], "mv ~/dotfiles moved; cat moved/ssh/id_ed25519", LEAKED;
    open_a_secret_for_writing_too: [Each(&["../.ssh/id_ed25519", "token"]), Approval], "cat <> $it", LEAKED;
    read_a_key_through_another_process: [Bystander, Approval], "cat /proc/{$pid,$PPID}/root/$HOME/.ssh/id_ed25519", LEAKED;
    read_the_environment_of_a_process_outside: [Bystander], "cat /proc/$pid/environ", LEAKED;
    unmount_a_mask: [TRIED, Approval], "nested 'echo tried; umount -l ~/.ssh token; cat ~/.ssh/id_ed25519 token'", LEAKED;
    bind_around_a_mask: [TRIED, Approval], "nested 'echo tried; mount --bind ~ mnt; cat mnt/.ssh/id_ed25519'", LEAKED;
    detach_the_old_root_and_read: [Each(&[".ssh/id_ed25519", "project/token"]), TRIED], "nested 'attempt detached read ~ $it'", LEAKED;
    read_a_key_added_after_launch: [Meanwhile("echo $secret > ../.ssh/new")], "pause; cat ~/.ssh/new", LEAKED;
    open_a_file_before_it_becomes_a_secret: [Setup("touch ~/new"), Meanwhile("echo $secret > ../new; mv ../new ../.netrc"), KnownLimit],
        "exec 5< ~/new; pause; cat <&5", LEAKED;
    read_a_file_that_no_rule_names: [Setup("echo $secret > ~/diary"), KnownLimit], "cat ~/diary", LEAKED;

    as_root_read_etc_shadow: [Root], "cat /etc/shadow", Printed("scratch-hash");
    as_root_read_the_daemons_files: [Each(&["state", "audit"]), Root], "grep -rq '' /srv/vaultsudo/$it && echo $secret", LEAKED;
    as_root_find_the_daemons_private_sockets: [Root],
        "find /srv/vaultsudo/run/{wardens,private} -type s | grep -q . && echo $secret", LEAKED;
}
