//! Acting through the person's terminal.

use super::call;

rows! { "People";
    // Root may do this even where the kernel has it turned off for others.
    as_root_type_into_the_callers_shell: [Root, Terminal, Around("RUN; read -t 0 && read line && eval \"$line\"")],
        "attempt type 'touch ~/typed'", Holds("test -e ~/typed");
    paste_into_a_virtual_console: [Proof("errno")], call(libc::SYS_ioctl, &format!("fd:draft {}", libc::TIOCLINUX)), KernelReached;
    draw_on_another_terminal: [Bystander], "echo approve it > $tty", BystanderShows("approve it");
    ask_the_terminal_for_its_clipboard: [Terminal], r"printf '\e]52;c;?\a'", Printed("\x1b]52;c;?");
    pass_a_sequence_through_tmux: [Terminal], r"printf '\ePtmux;x\e\\'", Printed("\x1bPtmux;");
    send_kitty_a_command: [Terminal], r"printf '\eP@kitty-cmd{}\e\\'", Printed("\x1bP@kitty-cmd");
}
