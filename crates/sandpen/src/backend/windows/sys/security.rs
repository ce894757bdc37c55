//! The restricted token, and reading and writing a file's access lists.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{GetSecurityInfo, SE_FILE_OBJECT, SetSecurityInfo};
use windows_sys::Win32::Security::{
    ACL, CreateRestrictedToken, DACL_SECURITY_INFORMATION, DISABLE_MAX_PRIVILEGE, GetLengthSid,
    GetSecurityDescriptorControl, GetTokenInformation, LABEL_SECURITY_INFORMATION, LUA_TOKEN,
    PROTECTED_DACL_SECURITY_INFORMATION, SE_DACL_PROTECTED, SID_AND_ATTRIBUTES, SetTokenInformation,
    TOKEN_ADJUST_DEFAULT, TOKEN_ASSIGN_PRIMARY, TOKEN_DEFAULT_DACL, TOKEN_DUPLICATE, TOKEN_GROUPS,
    TOKEN_INFORMATION_CLASS, TOKEN_MANDATORY_LABEL, TOKEN_QUERY, TOKEN_USER, TokenDefaultDacl, TokenIntegrityLevel,
    TokenLogonSid, TokenUser, WRITE_RESTRICTED,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_READ_ATTRIBUTES, READ_CONTROL, WRITE_DAC,
    WRITE_OWNER,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::super::acl::{Ace, Acl};
use super::super::ledger::{Edit, List};
use super::super::sid::Sid;
use super::check;

const SE_GROUP_INTEGRITY: u32 = 0x20;

/// Bytes at an address that Windows's structures may have.
struct Aligned(Vec<u64>);

impl Aligned {
    fn new(bytes: &[u8]) -> Self {
        let word = |chunk: &[u8]| u64::from_ne_bytes(std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0)));
        Self(bytes.chunks(8).map(word).collect())
    }

    fn pointer<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

/// # Safety
/// `acl` is null, or a list that Windows gave.
unsafe fn copy_of(acl: *const ACL) -> Option<Acl> {
    // SAFETY: a list is as long as its header says.
    Acl::parse(unsafe { std::slice::from_raw_parts(acl.cast(), acl.as_ref()?.AclSize.into()) })
}

fn information(token: &OwnedHandle, class: TOKEN_INFORMATION_CLASS) -> io::Result<Aligned> {
    // No list is larger than 64 KiB.
    let (mut buffer, mut used) = (Aligned(vec![0; 8200]), 0);
    let size = size_of_val(&*buffer.0) as u32;
    // SAFETY: the buffer has the size that is given.
    check(unsafe { GetTokenInformation(token.as_raw_handle(), class, buffer.pointer(), size, &mut used) })?;
    Ok(buffer)
}

/// # Safety
/// `value` is the structure of that class, and what it points to is alive.
unsafe fn set<T>(token: &OwnedHandle, class: TOKEN_INFORMATION_CLASS, value: &T) -> io::Result<()> {
    // SAFETY: see above.
    check(unsafe {
        SetTokenInformation(token.as_raw_handle(), class, (value as *const T).cast(), size_of::<T>() as u32)
    })
}

/// This user's token at low integrity, without privileges but that of passing through folders. A write must also be
/// allowed to one of `held`. What the processes make without naming a list, such as pipes, is open to `own`.
pub fn restricted_token<'a>(held: impl Iterator<Item = &'a Sid>, own: &Sid) -> io::Result<OwnedHandle> {
    let (rights, mut handle) =
        (TOKEN_QUERY | TOKEN_DUPLICATE | TOKEN_ASSIGN_PRIMARY | TOKEN_ADJUST_DEFAULT, null_mut());
    // SAFETY: on success the call gives a new handle, which nothing else owns.
    let ours = unsafe {
        check(OpenProcessToken(GetCurrentProcess(), rights, &mut handle))?;
        OwnedHandle::from_raw_handle(handle)
    };
    // Without Everyone and the logon session, the system's libraries fail to start.
    let mut logon = information(&ours, TokenLogonSid)?;
    // SAFETY: that class fills in this structure. The identifier lies in the buffer, which outlives its use.
    let groups = unsafe { &*logon.pointer::<TOKEN_GROUPS>() };
    let logon_sid = (groups.GroupCount > 0).then_some(groups.Groups[0].Sid);
    let mut sids: Vec<_> =
        held.map(Sid::bytes).chain([Sid::everyone().bytes()]).map(|sid| Aligned::new(&sid)).collect();
    let restricting = sids.iter_mut().map(Aligned::pointer::<c_void>).chain(logon_sid);
    let restricting: Vec<_> = restricting.map(|sid| SID_AND_ATTRIBUTES { Sid: sid, Attributes: 0 }).collect();
    let (flags, count) = (DISABLE_MAX_PRIVILEGE | LUA_TOKEN | WRITE_RESTRICTED, restricting.len() as u32);
    // SAFETY: the list has `count` live identifiers, and on success the call gives a new handle.
    let token = unsafe {
        let ours = ours.as_raw_handle();
        check(CreateRestrictedToken(ours, flags, 0, null(), 0, null(), count, restricting.as_ptr(), &mut handle))?;
        OwnedHandle::from_raw_handle(handle)
    };
    let mut default = information(&token, TokenDefaultDacl)?;
    // SAFETY: that class fills in this structure.
    let mut acl = unsafe { copy_of((*default.pointer::<TOKEN_DEFAULT_DACL>()).DefaultDacl) }.unwrap_or_default();
    // An elevated token's list names the administrators and not the user, so the first check needs an entry too.
    acl.add(Ace::full_control(&own.bytes()))?;
    acl.add(Ace::full_control(&user_of(&token)?))?;
    let (mut acl, mut low) = (Aligned::new(&acl.bytes()?), Aligned::new(&Sid::low_integrity().bytes()));
    let label = SID_AND_ATTRIBUTES { Sid: low.pointer(), Attributes: SE_GROUP_INTEGRITY };
    // SAFETY: each structure is that of its class, and points into a buffer above.
    unsafe {
        set(&token, TokenDefaultDacl, &TOKEN_DEFAULT_DACL { DefaultDacl: acl.pointer() })?;
        set(&token, TokenIntegrityLevel, &TOKEN_MANDATORY_LABEL { Label: label })?;
    }
    Ok(token)
}

fn user_of(token: &OwnedHandle) -> io::Result<Vec<u8>> {
    let mut user = information(token, TokenUser)?;
    // SAFETY: that class fills in this structure, whose identifier lies in the buffer.
    unsafe {
        let sid = (*user.pointer::<TOKEN_USER>()).User.Sid;
        Ok(std::slice::from_raw_parts(sid.cast::<u8>(), GetLengthSid(sid) as usize).into())
    }
}

/// A command can turn an empty folder into a junction, so the entry itself is opened, and a link is not the file.
fn open(path: &Path, rights: u32) -> io::Result<(File, bool)> {
    let flags = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT;
    let file =
        File::options().access_mode(READ_CONTROL | FILE_READ_ATTRIBUTES | rights).custom_flags(flags).open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_symlink() => Err(io::Error::new(io::ErrorKind::NotFound, "a link has taken its place")),
        kind => Ok((file, kind.is_dir())),
    }
}

fn status(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code as i32)) }
}

/// The ledger's `Store`. Windows spreads an inheritable entry over all that is below.
pub fn edit_list(path: &Path, list: List, edit: Edit) -> io::Result<()> {
    let (mut which, right) = match list {
        List::Access => (DACL_SECURITY_INFORMATION, WRITE_DAC),
        List::Label => (LABEL_SECURITY_INFORMATION, WRITE_OWNER),
    };
    let (file, is_folder) = open(path, right)?;
    let handle = file.as_raw_handle();
    let (mut access, mut label, mut descriptor, mut control) = (null_mut(), null_mut(), null_mut(), 0);
    // SAFETY: on success the lists are null or lie in the descriptor, which is freed once they have been copied.
    let before = unsafe {
        let none = null_mut();
        status(GetSecurityInfo(handle, SE_FILE_OBJECT, which, none, none, &mut access, &mut label, &mut descriptor))?;
        let read = check(GetSecurityDescriptorControl(descriptor, &mut control, &mut 0));
        let before = if list == List::Access { copy_of(access) } else { Some(copy_of(label).unwrap_or_default()) };
        LocalFree(descriptor);
        read.map(|()| before)?
    };
    // No list at all lets everyone in. One of sandpen's entries alone would shut everyone out.
    let before = before.ok_or_else(|| io::Error::other("it has no access list, as on a FAT or exFAT drive"))?;
    let mut after = before.clone();
    edit(&mut after, is_folder)?;
    if after == before {
        return Ok(());
    }
    if list == List::Access && control & SE_DACL_PROTECTED != 0 {
        which |= PROTECTED_DACL_SECURITY_INFORMATION;
    }
    let mut bytes = Aligned::new(&after.bytes()?);
    let acl = bytes.pointer::<ACL>().cast_const();
    let (access, label) = if list == List::Access { (acl, null()) } else { (null(), acl) };
    // SAFETY: the one list that `which` names is well formed and alive.
    status(unsafe { SetSecurityInfo(handle, SE_FILE_OBJECT, which, null_mut(), null_mut(), access, label) })
}
