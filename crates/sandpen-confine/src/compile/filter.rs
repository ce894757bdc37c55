//! The seccomp filter: a decision on each call's arguments, and its translation to BPF.

use libc::sock_filter;

#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xc000_00b7;

/// Each test starts with the position of the argument that it looks at.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Allow,
    /// Hand the call to the broker.
    Trap,
    /// With error 0 the call seems to succeed.
    Fail(i32),
    /// The same, but by way of the broker, which reports it. For what a program may not be able to do without.
    Refuse(i32),
    IfBits(u32, i32, Box<[Action; 2]>),
    IfNull(u32, Box<[Action; 2]>),
    /// Compares the low half only, as the kernel does for an `int`.
    Switch(u32, Vec<(u32, Action)>, Box<Action>),
}

type Code = Vec<sock_filter>;

impl Action {
    pub fn if_bits(argument: u32, bits: i32, then: Self, otherwise: Self) -> Self {
        Self::IfBits(argument, bits, [then, otherwise].into())
    }

    pub fn if_null(argument: u32, then: Self, otherwise: Self) -> Self {
        Self::IfNull(argument, [then, otherwise].into())
    }

    pub fn switch(argument: u32, cases: impl IntoIterator<Item = (u32, Self)>, otherwise: Self) -> Self {
        Self::Switch(argument, cases.into_iter().collect(), otherwise.into())
    }

    pub fn may_refuse(&self) -> bool {
        match self {
            Self::IfBits(_, _, ways) | Self::IfNull(_, ways) => ways.iter().any(Self::may_refuse),
            Self::Switch(_, cases, otherwise) => cases.iter().any(|case| case.1.may_refuse()) || otherwise.may_refuse(),
            action => matches!(action, Self::Refuse(_)),
        }
    }

    /// The error, if these arguments lead to a `Refuse`. It takes the same way as `code`.
    pub fn refusal(&self, arguments: &[u64; 6]) -> Option<i32> {
        let value = |argument: &u32| arguments[*argument as usize];
        let next = match self {
            Self::Refuse(errno) => return Some(*errno),
            Self::Allow | Self::Trap | Self::Fail(_) => return None,
            Self::IfBits(argument, bits, ways) => &ways[usize::from(value(argument) as i32 & bits == 0)],
            Self::IfNull(argument, ways) => &ways[usize::from(value(argument) != 0)],
            Self::Switch(argument, cases, otherwise) => {
                cases.iter().find(|case| case.0 == value(argument) as u32).map_or(&**otherwise, |case| &case.1)
            }
        };
        next.refusal(arguments)
    }

    pub fn code(&self) -> Code {
        let test_at = |offset, test| [vec![load(offset)], test].concat();
        let low = |argument: &u32| 16 + 8 * argument;
        match self {
            Self::Allow => end(libc::SECCOMP_RET_ALLOW),
            Self::Trap | Self::Refuse(_) => end(libc::SECCOMP_RET_USER_NOTIF),
            Self::Fail(errno) => end(libc::SECCOMP_RET_ERRNO | *errno as u32),
            Self::IfBits(argument, bits, ways) => {
                test_at(low(argument), branch(libc::BPF_JSET, *bits as u32, ways[0].code(), ways[1].code()))
            }
            Self::IfNull(argument, ways) => {
                let high = test_at(low(argument) + 4, branch(libc::BPF_JEQ, 0, ways[0].code(), ways[1].code()));
                test_at(low(argument), branch(libc::BPF_JEQ, 0, high, ways[1].code()))
            }
            Self::Switch(argument, cases, otherwise) => test_at(low(argument), one_by_one(cases, otherwise)),
        }
    }
}

/// The whole filter. `calls` are sorted by number, and those from `first_unknown` on don't exist.
/// With a broker, that ends a program of another architecture, and says so.
pub fn program(calls: &[(u32, Action)], first_unknown: u32, has_broker: bool) -> Code {
    let foreign = if has_broker { Action::Trap.code() } else { end(libc::SECCOMP_RET_KILL_PROCESS) };
    let unknown = Action::Fail(libc::ENOSYS).code();
    let native = [vec![load(0)], branch(libc::BPF_JGE, first_unknown, unknown, search(calls))].concat();
    [vec![load(4)], branch(libc::BPF_JEQ, ARCHITECTURE, native, foreign)].concat()
}

/// A binary search: the kernel runs the filter for every call number when it is installed.
fn search(calls: &[(u32, Action)]) -> Code {
    if calls.len() <= 4 {
        return one_by_one(calls, &Action::Allow);
    }
    let (low, high) = calls.split_at(calls.len() / 2);
    branch(libc::BPF_JGE, high[0].0, search(high), search(low))
}

fn one_by_one(cases: &[(u32, Action)], otherwise: &Action) -> Code {
    cases.iter().rfold(otherwise.code(), |rest, (value, then)| branch(libc::BPF_JEQ, *value, then.code(), rest))
}

/// Tests what was last loaded. Both branches end the filter.
fn branch(test: u32, value: u32, then: Code, otherwise: Code) -> Code {
    let head = match u8::try_from(then.len()) {
        Ok(length) => vec![op(libc::BPF_JMP | test, value, 0, length)],
        Err(_) => {
            vec![op(libc::BPF_JMP | test, value, 1, 0), op(libc::BPF_JMP | libc::BPF_JA, then.len() as u32, 0, 0)]
        }
    };
    [head, then, otherwise].concat()
}

fn load(offset: u32) -> sock_filter {
    op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)
}

fn end(action: u32) -> Code {
    vec![op(libc::BPF_RET, action, 0, 0)]
}

fn op(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}
