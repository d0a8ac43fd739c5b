//! Random system calls, written as the Python that the player evaluates.

use std::sync::LazyLock;

use libc::{AT_EMPTY_PATH, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_int, c_long};
use vaultsudo_tests::Dice;

/// A call's name, its number, and a letter for each argument. [`Writer::argument`] has the letters.
type Shape = (&'static str, c_long, &'static str);

macro_rules! shapes {
    ($($call:ident $arguments:literal)*) => { &[$((stringify!($call), libc::$call, $arguments)),*] };
}

/// Some stand twice, to keep the tree from emptying or filling up.
const SHAPES: &[Shape] = shapes! {
    SYS_openat "dpom" SYS_openat "dpom" SYS_openat "dpom" SYS_openat "dpom" SYS_openat "dqom"
    SYS_mkdirat "dpm" SYS_mkdirat "dpm" SYS_mknodat "dpn0" SYS_symlinkat "pdp" SYS_symlinkat "pdp"
    SYS_unlinkat "dpu" SYS_unlinkat "dpu" SYS_linkat "dpdpl" SYS_linkat "dqdpL"
    SYS_linkat "fedpl" SYS_renameat2 "dpdpr" SYS_renameat2 "dpdpr" SYS_renameat2 "dpdpr"
    SYS_truncate "qs" SYS_ftruncate "fs" SYS_write "fv3" SYS_write "fv3" SYS_fchmod "fm"
    SYS_fchmodat "dqm" SYS_fchown "fUG" SYS_fchownat "dpUGa" SYS_fchownat "feUGa"
    SYS_utimensat "dpta" SYS_utimensat "f0ta" SYS_utimensat "feta"
    SYS_setxattr "qxvzX" SYS_lsetxattr "pxvzX" SYS_fsetxattr "fxvzX"
    SYS_removexattr "qx" SYS_lremovexattr "px" SYS_fremovexattr "fx"
    SYS_faccessat "dqA" SYS_faccessat2 "dpAa" SYS_faccessat2 "feAa"
    SYS_umask "k" SYS_chdir "q" SYS_fchdir "f" SYS_bind "SP"
};

/// Each has one malformed argument, and no other fault: which of two the kernel reports first
/// changes from one release to the next.
const MALFORMED_SHAPES: &[Shape] = shapes! {
    SYS_openat "c!10" SYS_mkdirat "c!m" SYS_symlinkat "!c." SYS_unlinkat "c!u" SYS_unlinkat "c.?"
    SYS_linkat "c!c.0" SYS_linkat "c.c!L" SYS_linkat "c.c.?" SYS_renameat2 "c!c.0"
    SYS_renameat2 "c.c.?" SYS_truncate "!1" SYS_fchmodat "c!m" SYS_fchownat "c.UG?"
    SYS_utimensat "c.0?" SYS_utimensat "c.10" SYS_setxattr "!xvz0" SYS_setxattr ".Nvz0"
    SYS_setxattr ".xvz?" SYS_setxattr ".xvZ0" SYS_setxattr ".x130" SYS_removexattr ".N"
    SYS_faccessat2 "c.2?"
};

#[cfg(target_arch = "x86_64")]
const OLDER_SHAPES: &[Shape] = shapes! {
    SYS_open "qom" SYS_creat "qm" SYS_mkdir "pm" SYS_mknod "pn0" SYS_symlink "pp" SYS_unlink "p"
    SYS_rmdir "p" SYS_link "pp" SYS_rename "pp" SYS_renameat "dpdp" SYS_chmod "qm" SYS_chown "qUG"
    SYS_lchown "pUG" SYS_utime "qt" SYS_utimes "qt" SYS_futimesat "dqt" SYS_futimesat "f0t"
    SYS_access "qA"
};
#[cfg(not(target_arch = "x86_64"))]
const OLDER_SHAPES: &[Shape] = &[];

/// Where the player keeps what it opens.
const SLOTS: [c_int; 4] = [100, 101, 102, 103];
/// Set in no flag that the kernel knows.
const UNKNOWN: c_int = 1 << 28;

/// An older kernel refuses `linkat` with `AT_EMPTY_PATH` to a user, and before 6.4 it made a file
/// for `O_CREAT | O_DIRECTORY`. A session answers as 6.10 does on any.
static IS_RECENT: LazyLock<bool> = LazyLock::new(|| {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).take(2);
    numbers.map(|number| number.parse::<u32>().unwrap()).ge([6, 10])
});

/// Evaluates each line, and prints its value. `keep` and `stay` let no descriptor or working
/// folder climb out of the round's top, from where later calls could climb on.
pub const PLAYER: &str = r"
import ctypes, errno, fcntl, os, socket, struct, sys
syscall = ctypes.CDLL(None, use_errno=True).syscall
def call(*arguments):
    result = syscall(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
    return errno.errorcode[ctypes.get_errno()] if result < 0 else result
def words(*numbers): return struct.pack('4q', *numbers)
def address(path): return struct.pack('H', socket.AF_UNIX) + path, 2 + len(path)
def unbound():
    global latest
    latest = socket.socket(socket.AF_UNIX)
    return latest.fileno()
def keep(fd, slot):
    if isinstance(fd, str): return fd
    flags = fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW
    seen = f'{fd} {flags:o} {fcntl.fcntl(fd, fcntl.F_GETFD)} {os.fstat(fd).st_mode:o}'
    if os.readlink(f'/proc/self/fd/{fd}').startswith(top): os.dup2(fd, slot)
    os.close(fd)
    return seen
def stay(result):
    if not os.readlink('/proc/self/cwd').startswith(top): os.chdir('/proc/self/fd/99')
    return result
def begin(folder):
    os.umask(0o22); os.makedirs(folder); os.chdir(folder)
    for name in 'a', 'b', 'b/a', 'shut', 'shut/a', 'chain': os.mkdir(name)
    for name in 'c', 'a/c', 'shut/c':
        with open(name, 'w') as file: file.write(name)
    os.chmod('shut', 0o555)
    for n in range(39): os.symlink(str(n + 1) if n < 38 else '../c', f'chain/{n}')
    links = {'link': 'a', 'loop': 'loop', 'dangling': 'a/f', 'far': 'chain/0', 'too-far': 'far'}
    for name, target in links.items(): os.symlink(target, name)
    enter(folder)
def enter(folder):
    global top
    top = folder
    os.umask(0o22); os.chdir(top)
    for slot, name in enumerate(['.', '.', 'a', 'b', 'c'], 99):
        fd = os.open(name, os.O_RDONLY); os.dup2(fd, slot); os.close(fd)
for line in sys.stdin.read().splitlines(): print(eval(line))
";

pub struct Writer<'a> {
    pub dice: &'a mut Dice,
    /// The round's folder, as an absolute path.
    pub top: &'a str,
    /// An open of a FIFO would wait for ever, so a round that has them never blocks.
    pub fifos: bool,
    /// A file is refused if its names must be looked for and cannot be found. So a round has
    /// either hard links and names that pass for deleted ones, or folders that cannot be listed.
    pub hard_links: bool,
}

impl Writer<'_> {
    pub fn call(&mut self) -> String {
        let is_malformed = self.dice.one_in(25);
        let shapes =
            if is_malformed { MALFORMED_SHAPES.into() } else { [SHAPES, OLDER_SHAPES].concat() };
        let (name, number, letters) = self.dice.pick(&shapes);
        let name = name.trim_start_matches("SYS_");
        if name == "creat" && self.fifos || name.starts_with("link") && !self.hard_links {
            return self.call();
        }
        let arguments: Vec<_> = letters.chars().map(|letter| self.argument(letter)).collect();
        let call = format!("call({number}, {})", arguments.join(", "));
        match name {
            "open" | "openat" | "creat" => {
                format!("keep({call}, {}) # {name}", self.dice.pick(&SLOTS))
            }
            "chdir" | "fchdir" => format!("stay({call}) # {name}"),
            _ => format!("{call} # {name}"),
        }
    }

    fn argument(&mut self, letter: char) -> String {
        let dice = &mut *self.dice;
        let number = match letter {
            // Only for calls that follow it: a session cannot change the entries of /proc.
            'q' if dice.one_in(5) => {
                let folder = dice.pick(&["/proc/self/fd", "/dev/fd", "/proc/thread-self/fd"]);
                let end = dice.pick(&["", "", "", "", "/", "/."]);
                return format!("b'{folder}/{}{end}'", dice.pick(&SLOTS));
            }
            'p' | 'q' => return format!("b'{}'", self.path()),
            '.' => return "b'/proc/self/fd/99'".into(),
            '!' => return dice.pick(&["0", "b''", "b'a/' * 2048"]).into(),
            'N' => return dice.pick(&["0", "b''", "b'user.' + b'n' * 251"]).into(),
            'P' => return format!("*address(b'{}')", self.path()),
            'S' => return "unbound()".into(),
            'e' => return "b''".into(),
            'v' => return dice.pick(&["b'one'", "b'two'", r"b'\0\xff\n'"]).into(),
            'x' if dice.one_in(6) => {
                let odd = ["b'user.'", "b'trusted.a'", "b'a'", "b'user.' + b'n' * 250"];
                return dice.pick(&odd).into();
            }
            'x' => return dice.pick(&["b'user.a'", r"b'user.\xff'"]).into(),
            't' => {
                let (now, omit) = (libc::UTIME_NOW, libc::UTIME_OMIT);
                let mut part = || dice.pick(&[0, 7, 7, 999_999, now, omit, omit, -1, 1 << 31]);
                let times = format!("words(5, {}, 6, {})", part(), part());
                return if dice.one_in(6) { "0".into() } else { times };
            }
            'd' if dice.one_in(60) => dice.pick(&[-1, 999]),
            'd' if dice.one_in(5) => dice.pick(&SLOTS),
            'c' | 'd' => libc::AT_FDCWD,
            'f' if dice.one_in(20) => dice.pick(&[-1, 999]),
            'f' => dice.pick(&SLOTS),
            'o' => self.open_flags(),
            'm' if self.hard_links && dice.one_in(5) => dice.pick(&[0o500, 0o555, 0o170755]),
            'm' if !self.hard_links && dice.one_in(5) => {
                dice.pick(&[0, 0o300, 0o444, 0o555, 0o600, 0o170755])
            }
            'm' => dice.pick(&[0o700, 0o755, 0o777, 0o777, 0o1777, 0o2775, 0o4755]),
            'n' => {
                use libc::{S_IFBLK, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK};
                let fifo = if self.fifos { S_IFIFO } else { S_IFREG };
                let kinds = [0, S_IFREG, fifo, fifo, S_IFSOCK, S_IFDIR, S_IFLNK, S_IFBLK, S_IFMT];
                (dice.pick(&kinds) | 0o666) as c_int
            }
            'k' => dice.pick(&[0, 0o22, 0o22, 0o27, 0o77, 0o222, 0o7022]),
            's' => dice.pick(&[0, 1, 1, 5, 5, 9, -1]),
            'z' => dice.pick(&[0, 1, 3]),
            'Z' => 1 << 17,
            'U' => dice.pick(&[-1, -1, -1, 47001, 0]),
            'G' => dice.pick(&[-1, 47000, 47000, 47001, 0]),
            'A' => dice.pick(&[0, 1, 2, 2, 2, 3, 4, 6, 7, 10]),
            '?' => UNKNOWN,
            'L' => AT_SYMLINK_FOLLOW,
            'a' => dice.pick(&[0, AT_SYMLINK_NOFOLLOW]) | dice.pick(&[0, AT_EMPTY_PATH]),
            'l' if !*IS_RECENT => dice.pick(&[0, AT_SYMLINK_FOLLOW]),
            'l' => dice.pick(&[0, AT_SYMLINK_FOLLOW]) | dice.pick(&[0, AT_EMPTY_PATH]),
            // Not RENAME_WHITEOUT: a session makes no device.
            'r' => dice.pick(&[0, 0, 0, 1, 1, 2, 2, 2, 3, 6]),
            'u' => dice.pick(&[0, libc::AT_REMOVEDIR]),
            'X' => dice.pick(&[0, 0, 0, libc::XATTR_CREATE, libc::XATTR_REPLACE, 3]),
            digit => return digit.into(),
        };
        format!("{}{:#o}", if number < 0 { "-" } else { "" }, number.unsigned_abs())
    }

    fn path(&mut self) -> String {
        let dice = &mut *self.dice;
        let slot = dice.pick(&SLOTS);
        let start = match dice.below(30) {
            0..=2 => format!("/proc/self/fd/{slot}/"),
            3 => "/proc/self/cwd/".into(),
            4 => format!("{}{}/", dice.pick(&["", "/", "/..", "/proc/self/root"]), self.top),
            5..=14 => {
                let odd =
                    ["c//", "./", "a/../", "b/a/", "../top/", "d/", "shut/", "link/", "loop/"];
                if dice.one_in(2) { dice.pick(&["a/", "b/"]) } else { dice.pick(&odd) }.into()
            }
            _ => String::new(),
        };
        let name = match dice.below(40) {
            0 => "n".repeat(dice.pick(&[255, 256])),
            1 if self.hard_links => "a (deleted)".into(),
            1..=3 => dice.pick(&[r"\xff\xfe", r"new\nline", "..."]).into(),
            4..=8 => dice.pick(&["loop", "link", "dangling", "shut", "far", "too-far"]).into(),
            _ => dice.pick(&["a", "b", "c", "d", "e", "f"]).to_owned(),
        };
        let end =
            if dice.one_in(6) { dice.pick(&["/", "/", "//", "/.", "/..", "/./"]) } else { "" };
        start + &name + end
    }

    fn open_flags(&mut self) -> c_int {
        use libc::*;
        let dice = &mut *self.dice;
        let access = dice.pick(&[O_RDONLY, O_RDONLY, O_WRONLY, O_WRONLY, O_RDWR, O_RDWR, 3]);
        let create = dice.pick(&[0, 0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_TMPFILE]);
        let odd = [
            O_TRUNC,
            O_APPEND,
            O_NOFOLLOW,
            O_DIRECTORY,
            O_PATH,
            O_EXCL,
            O_CLOEXEC,
            O_NOATIME,
            O_SYNC,
            O_DSYNC,
            O_NOCTTY,
            O_NONBLOCK,
            O_ASYNC,
            O_TMPFILE & !O_DIRECTORY,
            UNKNOWN,
        ];
        let more = (0..dice.below(3)).fold(0, |more, _| more | dice.pick(&odd));
        let more = if *IS_RECENT || create & O_CREAT == 0 { more } else { more & !O_DIRECTORY };
        access | create | more | if self.fifos { O_NONBLOCK } else { 0 }
    }
}
