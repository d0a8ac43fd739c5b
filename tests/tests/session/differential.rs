//! The supervisor performs file calls itself, so it must give the kernel's answers.

use vaultsudo_tests::Host;

use crate::python;

const CALLS: usize = 1500;
/// Deep enough that `..` stays in the workspace.
const PLAYGROUND: &str = "1/2/3/4/5/6/7/8/9";

/// Reads one call from each line, and prints it with its error.
const PLAYER: &str = "from os import *
from stat import S_ISREG
libc = ctypes.CDLL(None, use_errno=True)
def rename2(a, b, flags):
 if libc.renameat2(-100, a.encode(), -100, b.encode(), flags): raise OSError(ctypes.get_errno(), '')
def opened(path, flags, use):
 fd = open(path, flags | O_NONBLOCK, 0o664)
 try: use(fd)
 finally: close(fd)
for call in sys.stdin.read().splitlines():
 try: eval(call); print(call, 'ok')
 except OSError as error: print(call, errno.errorcode[error.errno])";

/// Each `P` becomes a random path, and each `%` random flags.
const TEMPLATES: &[&str] = &[
    "mkdir(P)",
    "mkdir(P, 0o750)",
    "rmdir(P)",
    "unlink(P)",
    "unlink(P)",
    "mkfifo(P)",
    "symlink(P, P)",
    "link(P, P)",
    "opened('.', 0, lambda fd: link(P, P, src_dir_fd=fd))",
    "rename(P, P)",
    "rename(P, P)",
    "rename2(P, P, 1)",
    "rename2(P, P, 2)",
    "truncate(P, 3)",
    "chmod(P, 0o700)",
    "chmod(P, 0o755)",
    "chown(P, -1, 47000)",
    "lchown(P, 0, -1)",
    "utime(P, (5, 5))",
    "utime(P, (7, 7), follow_symlinks=False)",
    "setxattr(P, 'user.a', b'1')",
    "setxattr(P, 'user.a', b'1', 1, follow_symlinks=False)",
    "removexattr(P, 'user.a')",
    "opened(P, %, lambda fd: write(fd, b'x'))",
    "opened(P, %, lambda fd: write(fd, b'yy'))",
    "opened(P, %, lambda fd: fchmod(fd, 0o744))",
    "opened(P, 0, lambda fd: S_ISREG(fstat(fd).st_mode) and fchmod(fd, 0o444))",
    "opened(P, 0, lambda fd: mkdir(P, dir_fd=fd))",
    "opened(P, 0, lambda fd: unlink(P, dir_fd=fd))",
    "socket.socket(socket.AF_UNIX).bind(P)",
];

/// xorshift64, so that a seed means the same calls for good.
struct Dice(u64);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        choices[(self.0 >> 32) as usize % choices.len()]
    }

    fn path(&mut self) -> String {
        let folder =
            self.pick(&["", "", "", "", "", "a/", "b/", "c//", "./", "a/../", "b/a/", "../9/"]);
        let name = self.pick(&["a", "b", "c", "d", "e"]);
        let end = self.pick(&["", "", "", "", "", "", "", "", "", "", "", "/", "/", "/.", "/.."]);
        format!("'{folder}{name}{end}'")
    }

    fn flags(&mut self) -> String {
        use libc::{O_APPEND, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_TRUNC};
        let access = self.pick(&[libc::O_RDONLY, libc::O_WRONLY, libc::O_WRONLY, libc::O_RDWR]);
        let create = self.pick(&[0, O_CREAT, O_CREAT, O_CREAT | O_EXCL]);
        let more = self.pick(&[0, 0, 0, O_TRUNC, O_APPEND, O_NOFOLLOW, O_DIRECTORY, O_PATH]);
        format!("{:#o}", access | create | more)
    }

    fn call(&mut self) -> String {
        let template = self.pick(TEMPLATES);
        let fill = |letter| match letter {
            'P' => self.path(),
            '%' => self.flags(),
            other => other.into(),
        };
        template.chars().map(fill).collect()
    }
}

fn plays_the_same(seed: u64) {
    let mut dice = Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let calls = (0..CALLS).map(|_| dice.call()).collect::<Vec<_>>().join("\n");
    let script = format!(
        "mkdir -p {PLAYGROUND}; cd {PLAYGROUND}; {} < ~/calls > /tmp/played",
        python(PLAYER)
    );

    let bare = Host::new().with_file("~/calls", &calls);
    bare.bare(&script).succeeds();
    let expected = bare.read("/tmp/played");
    let tree = bare.tree(".");
    drop(bare);
    assert!(expected.matches(" ok\n").count() > CALLS / 10, "too few calls succeed:\n{expected}");

    let host = Host::new().with_file("~/calls", &calls);
    host.works(&script);
    let played = host.read("/tmp/played");
    for (number, (played, expected)) in played.lines().zip(expected.lines()).enumerate() {
        assert_eq!(played, expected, "call {number} differs");
    }
    assert_eq!(host.tree("."), tree);
}

cases! { plays_the_same:
    seed_1(1);
    seed_2(2);
    seed_3(3);
    seed_4(4);
    seed_5(5);
    seed_6(6);
}
