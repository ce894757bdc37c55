//! The ordinary sandbox around QEMU. Whatever the guest asks of the files, QEMU can do no more than a command could.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, mpsc};

use sandpen_confine::channel::Channel;
use sandpen_confine::compile::mediation::Mediation;
use sandpen_confine::protocol::{Event, Handles, Order, Setup, Spec};
use sandpen_confine::sys::exec::Attachment;
use sandpen_confine::{Doing, Step};
use sandpen_policy::{Backend, Effect, Found, Plan, Reason, Rule};

use super::link::apart;
use super::messages::{LIVE, STEADY};
use super::parts::Parts;
use crate::backend::linux::entry;
use crate::backend::linux::launch::{self, Started};
use crate::backend::linux::runtime::Runtime;

const KVM: &str = "/dev/kvm";
/// For the guest's kernel and sandpen's own processes, on top of the memory limit.
const OWN_MEMORY: u64 = 320 << 20;
const USUAL_MEMORY: u64 = 4 << 30;
/// The guest's own defences protect nothing, so it need not pay for hardening or self-tests.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check \
    tsc=reliable pci=lastbus=0 i8042.nokbd i8042.noaux audit=0 lsm=capability init_on_alloc=0 oops=panic";

pub struct Outer {
    pub events: Mutex<Channel>,
    pub commands: Channel,
    pub sockets: Mutex<Channel>,
    /// The other end of the guest's virtio port.
    pub port: UnixStream,
    /// The most telling line that QEMU or the guest's console wrote, once QEMU has ended.
    pub last_words: Mutex<mpsc::Receiver<String>>,
    pub notices: Vec<String>,
    pub init: Mutex<Option<Started>>,
}

pub fn start(setup: &Setup, parts: &Parts, caches: Option<OwnedFd>, history: Option<[OwnedFd; 2]>) -> Step<Outer> {
    let kvm =
        setup.plan.isolation.microvm.emulate != Some(true) && File::options().read(true).write(true).open(KVM).is_ok();
    let kernel = sandpen_policy::resolve(&parts.kernel).path;
    let mut plan = Plan::clone(&setup.plan);
    (plan.backend, plan.trace_reads) = (Backend::Namespaces, false);
    plan.rules.add(Rule::built_in(kernel.clone(), Found::File, Effect::Read, Reason::System));
    // sandpen's own folders may have been made since the plan was. QEMU passes through a hidden one only if it is masked.
    let is_absent = |rule: &Rule| rule.effect == Effect::Hide && rule.pattern.is_none() && rule.found == Found::Nothing;
    let made: Vec<_> = setup.plan.rules.literal().filter(|rule| is_absent(rule) && rule.path.is_dir()).collect();
    plan.retain_rules(|rule| !(is_absent(rule) && made.iter().any(|made| made.path == rule.path)));
    for rule in made {
        plan.rules.add(Rule { found: Found::Folder, ..rule.clone() });
    }
    if kvm {
        plan.rules.add(Rule::built_in(KVM.into(), Found::File, Effect::Device, Reason::System));
    }
    let mediation = Mediation::new(&plan, setup.mediation.kernel);
    let own = Setup { plan: plan.freeze(), mediation, terminal: None, gateway: false, streams: 0, ..setup.clone() };
    let pair = || Channel::pair().doing("make a channel");
    let ((events, their_events), (commands, their_commands), (sockets, their_sockets)) = (pair()?, pair()?, pair()?);
    let (streams, cgroups) = Default::default();
    let handles = Handles {
        events: their_events,
        commands: their_commands,
        sockets: their_sockets,
        streams,
        cgroups,
        ports: None,
        history,
        caches,
    };
    let init = launch::start(&own, handles, launch::Given::default())?;
    let run_qemu = || {
        let runtime = Runtime::of_this_program().doing("find this program's files")?;
        let initramfs = parts.initramfs(&runtime).doing("pack the guest's first files")?;
        let notices = match events.receive().doing("hear from the sandbox around QEMU")?.0 {
            Event::Failed(failure) => return Err(failure),
            Event::Ready { notices } => notices,
            _ => Vec::new(),
        };
        let ((port, their_port), (console, their_console)) =
            UnixStream::pair().and_then(|port| Ok((port, io::pipe()?))).doing("make QEMU's streams")?;
        let argv = arguments(&setup.plan, &sandpen_policy::resolve(&parts.qemu).path, &kernel, &runtime, kvm);
        let spec = Spec {
            is_last: false,
            inherited: None,
            is_led: false,
            argv,
            env: vec![("PATH".into(), "/usr/bin:/bin".into())],
            cwd: "/".into(),
            attachment: Attachment::Detached,
        };
        let streams = [their_port.as_fd(), initramfs.as_fd(), their_console.as_fd()];
        commands.send(&Order::Spawn { id: 0, spec }, &streams).doing("start QEMU").map(|()| (port, console, notices))
    };
    match run_qemu() {
        Ok((port, console, notices)) => {
            let (last_words, init) = (last_words(console).into(), Some(init).into());
            Ok(Outer { events: events.into(), commands, sockets: sockets.into(), port, last_words, init, notices })
        }
        Err(failure) => {
            sockets.finish();
            init.reap();
            Err(failure)
        }
    }
}

fn arguments(plan: &Plan, qemu: &Path, kernel: &Path, runtime: &Runtime, kvm: bool) -> Vec<OsString> {
    let host = rustix::system::sysinfo();
    let usual = USUAL_MEMORY.min(host.totalram * u64::from(host.mem_unit) / 2);
    let memory = plan.memory.map_or(usual, |limit| limit.saturating_add(limit / 32).saturating_add(OWN_MEMORY));
    // Emulated processors are slow to bring up, and to keep in step.
    let processors = if kvm { std::thread::available_parallelism().map_or(1, usize::from).min(64) } else { 1 };
    let mut line = format!(
        "-nodefaults -no-user-config -display none -nic none -no-reboot -machine q35,sata=off,smbus=off {} -accel tcg \
         -cpu max,la57=off -smp {processors} -m {}M -initrd /proc/self/fd/1 -serial file:/proc/self/fd/2 \
         -chardev socket,id=link,fd=0 -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=link,nr=1",
        if kvm { "-accel kvm" } else { "" },
        memory >> 20
    );
    for tag in [STEADY, LIVE] {
        line += &format!(" -fsdev local,id={tag},path=/,security_model=none,multidevs=remap");
        line += &format!(" -device virtio-9p-pci,fsdev={tag},mount_tag={tag}");
    }
    let mut init = runtime.argv.iter().map(|word| word.to_string_lossy());
    let (program, rest) = (init.next().unwrap_or_default(), init.collect::<Vec<_>>().join(" "));
    let options = format!("{KERNEL_OPTIONS} {}={} rdinit={program} -- {rest}", entry::VARIABLE, entry::IN_GUEST);
    let words = line.split_whitespace().map(OsString::from);
    [qemu.into()]
        .into_iter()
        .chain(words)
        .chain(["-kernel".into(), kernel.into(), "-append".into(), options.into()])
        .collect()
}

fn last_words(console: io::PipeReader) -> mpsc::Receiver<String> {
    let (words, heard) = mpsc::channel();
    apart(move || {
        let (mut console, mut line, mut kept) = (BufReader::new(console), Vec::new(), String::new());
        // A panic's cause comes first, and a long trace after it.
        let is_cause = |line: &str| line.contains("Kernel panic") || line.starts_with("sandpen:");
        while console.by_ref().take(300).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            let text = String::from_utf8_lossy(&line);
            if !is_cause(&kept) && !text.trim().is_empty() && !text.contains("warning:") {
                kept = text.trim().into();
            }
            line.clear();
        }
        let _ = words.send(kept);
    });
    heard
}
