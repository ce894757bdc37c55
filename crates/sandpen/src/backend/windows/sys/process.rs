//! Job objects, and starting and waiting for a process.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr::{null, null_mut};
use std::time::Instant;

use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation, WAIT_OBJECT_0, WAIT_TIMEOUT};
use windows_sys::Win32::System::Console::{
    AllocConsole, CTRL_BREAK_EVENT, CTRL_C_EVENT, GetConsoleCP, GetConsoleWindow, GetStdHandle, STD_ERROR_HANDLE,
    STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetConsoleCtrlHandler, SetStdHandle,
};
use windows_sys::Win32::System::JobObjects::{
    CreateJobObjectW, JOB_OBJECT_LIMIT_ACTIVE_PROCESS, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_BASIC_ACCOUNTING_INFORMATION,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectBasicAccountingInformation, JobObjectExtendedLimitInformation,
    QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Pipes::PeekNamedPipe;
use windows_sys::Win32::System::Threading::{
    CREATE_UNICODE_ENVIRONMENT, CreateProcessAsUserW, DeleteProcThreadAttributeList, EXTENDED_STARTUPINFO_PRESENT,
    GetExitCodeProcess, INFINITE, InitializeProcThreadAttributeList, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
    PROC_THREAD_ATTRIBUTE_JOB_LIST, PROCESS_INFORMATION, STARTF_USESTDHANDLES, STARTUPINFOEXW,
    UpdateProcThreadAttribute, WaitForSingleObject,
};
use windows_sys::Win32::UI::WindowsAndMessaging::{SW_HIDE, ShowWindow};

use super::super::command_line::Wide;
use super::check;

/// No process can leave it, since neither flag for breaking away is set.
pub struct JobObject(OwnedHandle);

impl JobObject {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no data, and on success gives a new handle.
        unsafe {
            let handle = CreateJobObjectW(null(), null());
            check((!handle.is_null()).into()).map(|()| Self(OwnedHandle::from_raw_handle(handle)))
        }
    }

    /// A job whose processes end when its handle is closed, as it is when the launcher dies.
    pub fn limited(memory: Option<u64>, processes: Option<u32>) -> io::Result<Self> {
        let (job, mut limits) = (Self::new()?, JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default());
        limits.JobMemoryLimit = memory.map_or(0, |bytes| bytes.try_into().unwrap_or(usize::MAX));
        limits.BasicLimitInformation.ActiveProcessLimit = processes.unwrap_or(0);
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
            | memory.map_or(0, |_| JOB_OBJECT_LIMIT_JOB_MEMORY)
            | processes.map_or(0, |_| JOB_OBJECT_LIMIT_ACTIVE_PROCESS);
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: the structure is that of its class.
        check(unsafe { SetInformationJobObject(job.0.as_raw_handle(), class, (&raw const limits).cast(), size) })?;
        Ok(job)
    }

    /// Ends every process in it, with the exit code that a shell gives for that signal.
    pub fn end(&self, signal: i32) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 128 + signal as u32) };
    }

    pub fn is_empty(&self) -> bool {
        let mut counts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (class, size) = (JobObjectBasicAccountingInformation, size_of_val(&counts) as u32);
        // SAFETY: the structure is that of its class.
        let asked = unsafe {
            QueryInformationJobObject(self.0.as_raw_handle(), class, (&raw mut counts).cast(), size, null_mut())
        };
        asked != 0 && counts.ActiveProcesses == 0
    }
}

/// Commands must inherit a console, since under their token none can be made. A program with windows of its own, or one
/// that was started detached, has none, and gets a hidden one.
pub fn ensure_console() -> io::Result<()> {
    // SAFETY: the calls take only integers and handles that Windows gave.
    unsafe {
        if GetConsoleCP() != 0 {
            return Ok(());
        }
        // A new console would take over the launcher's streams.
        let streams = [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE].map(|name| (name, GetStdHandle(name)));
        // Another thread may have been first.
        check((AllocConsole() != 0 || GetConsoleCP() != 0).into())?;
        ShowWindow(GetConsoleWindow(), SW_HIDE);
        streams.into_iter().try_for_each(|(name, stream)| check(SetStdHandle(name, stream)))
    }
}

/// No text here ends with a NUL yet, but the environment.
pub struct Start<'a> {
    pub token: &'a OwnedHandle,
    /// The outer one first.
    pub jobs: [&'a JobObject; 2],
    pub program: Wide,
    pub line: Wide,
    pub environment: Wide,
    pub folder: Wide,
    pub streams: &'a [OwnedHandle; 3],
}

/// The process is in its jobs from its first moment, and inherits the three streams and no other handle. It shares the
/// launcher's console: under this token a process with a new console dies at start.
pub fn start(start: Start) -> io::Result<OwnedHandle> {
    let [program, mut line, folder] = [start.program, start.line, start.folder].map(|text| [text, vec![0]].concat());
    let (streams, jobs) =
        (start.streams.each_ref().map(AsRawHandle::as_raw_handle), start.jobs.map(|job| job.0.as_raw_handle()));
    let mut size = 0;
    // SAFETY: with no list the call only gives the size, and fails.
    unsafe { InitializeProcThreadAttributeList(null_mut(), 2, 0, &mut size) };
    let mut attributes = vec![0u64; size.div_ceil(8)];
    let mut startup = STARTUPINFOEXW { lpAttributeList: attributes.as_mut_ptr().cast(), ..Default::default() };
    let info = &mut startup.StartupInfo;
    (info.cb, info.dwFlags) = (size_of::<STARTUPINFOEXW>() as u32, STARTF_USESTDHANDLES);
    // Unless a desktop is named, a program that loads user32.dll, as PowerShell does, fails to start under this token.
    let mut desktop: Wide = "Winsta0\\Default\0".encode_utf16().collect();
    info.lpDesktop = desktop.as_mut_ptr();
    [info.hStdInput, info.hStdOutput, info.hStdError] = streams;
    let (list, mut made) = (startup.lpAttributeList, PROCESS_INFORMATION::default());
    // SAFETY: the list has the size that was asked for. It, the handles and the texts outlive the call that starts the
    // process, and each text ends with a NUL. On success both handles in `made` are new.
    unsafe {
        streams
            .iter()
            .try_for_each(|&stream| check(SetHandleInformation(stream, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT)))?;
        check(InitializeProcThreadAttributeList(list, 2, 0, &mut size))?;
        let add = |attribute: u32, handles: &[HANDLE]| {
            let (value, size) = (handles.as_ptr().cast(), size_of_val(handles));
            check(UpdateProcThreadAttribute(list, 0, attribute as usize, value, size, null_mut(), null()))
        };
        let listed =
            add(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &streams).and_then(|()| add(PROC_THREAD_ATTRIBUTE_JOB_LIST, &jobs));
        let started = listed.and_then(|()| {
            check(CreateProcessAsUserW(
                start.token.as_raw_handle(),
                program.as_ptr(),
                line.as_mut_ptr(),
                null(),
                null(),
                1,
                CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT,
                start.environment.as_ptr().cast(),
                folder.as_ptr(),
                (&raw const startup).cast(),
                &mut made,
            ))
        });
        DeleteProcThreadAttributeList(list);
        started?;
        drop(OwnedHandle::from_raw_handle(made.hThread));
        Ok(OwnedHandle::from_raw_handle(made.hProcess))
    }
}

/// `None` if the deadline came first.
pub fn wait(process: &OwnedHandle, deadline: Option<Instant>) -> io::Result<Option<ExitStatus>> {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000));
    let (time, mut code) = (left.map_or(INFINITE, |left| left.min((INFINITE - 1).into()) as u32), 0);
    // SAFETY: the handle is open.
    unsafe {
        match WaitForSingleObject(process.as_raw_handle(), time) {
            WAIT_TIMEOUT => return Ok(None),
            WAIT_OBJECT_0 => check(GetExitCodeProcess(process.as_raw_handle(), &mut code))?,
            _ => return Err(io::Error::last_os_error()),
        }
    }
    Ok(Some(ExitStatus::from_raw(code)))
}

/// How much can be read without waiting. `None` once the pipe is empty and has no writer.
pub fn bytes_waiting(pipe: &impl AsRawHandle) -> Option<usize> {
    let mut count = 0;
    // SAFETY: the handle is open, and only the count is asked for.
    (unsafe { PeekNamedPipe(pipe.as_raw_handle(), null_mut(), 0, null_mut(), &mut count, null_mut()) } != 0)
        .then_some(count as usize)
}

/// The console sends Ctrl-C to all its processes. While this lives the launcher goes on, and the command decides.
pub struct Interrupts(());

/// A handler, since plain ignoring would be inherited.
extern "system" fn is_interrupt(event: u32) -> i32 {
    matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT).into()
}

impl Interrupts {
    pub fn leave_to_the_command() -> io::Result<Self> {
        // SAFETY: the handler touches nothing.
        check(unsafe { SetConsoleCtrlHandler(Some(is_interrupt), 1) }).map(|()| Self(()))
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        // SAFETY: this removes the handler that was added.
        unsafe { SetConsoleCtrlHandler(Some(is_interrupt), 0) };
    }
}
