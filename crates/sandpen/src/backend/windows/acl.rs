//! Access-control lists in their stored form. Entries that are not sandpen's pass through byte for byte.

use std::io;

use super::entries::{Entry, Kind};

const ALLOW: u8 = 0;
const DENY: u8 = 1;
const LABEL: u8 = 0x11;

const TO_FILES: u8 = 1;
const TO_FOLDERS: u8 = 2;
const INHERITED: u8 = 0x10;

const DELETE: u32 = 0x1_0000;
const DELETE_CHILD: u32 = 0x40;
/// Writing and appending data, and writing plain and extended attributes.
const CHANGE: u32 = 0x116 | DELETE | DELETE_CHILD;
const SYNCHRONIZE: u32 = 0x10_0000;
const CHANGE_SECURITY: u32 = 0xC_0000;
const NO_WRITE_UP: u32 = 1;
const GENERIC_ALL: u32 = 0x1000_0000;

const HEADER: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ace(Vec<u8>);

impl Ace {
    fn new(kind: u8, flags: u8, mask: u32, sid: &[u8]) -> Self {
        Self([&[kind, flags][..], &(8 + sid.len() as u16).to_le_bytes(), &mask.to_le_bytes(), sid].concat())
    }

    pub fn of(entry: &Entry, is_folder: bool) -> Self {
        let (kind, flags, mask) = match entry.kind {
            Kind::Write => (ALLOW, TO_FILES | TO_FOLDERS, CHANGE | SYNCHRONIZE),
            // Reading needs SYNCHRONIZE too, so that is never denied.
            Kind::Protect => (DENY, TO_FILES | TO_FOLDERS, CHANGE | CHANGE_SECURITY),
            Kind::Pin => (DENY, 0, DELETE),
            Kind::NoDeleteChild => (DENY, TO_FOLDERS, DELETE_CHILD),
            Kind::LowLabel => (LABEL, TO_FILES | TO_FOLDERS, NO_WRITE_UP),
        };
        Self::new(kind, if is_folder { flags } else { 0 }, mask, &entry.sid.bytes())
    }

    pub fn full_control(sid: &[u8]) -> Self {
        Self::new(ALLOW, 0, GENERIC_ALL, sid)
    }

    fn is_inherited(&self) -> bool {
        self.0[1] & INHERITED != 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acl {
    revision: u8,
    aces: Vec<Ace>,
}

impl Default for Acl {
    fn default() -> Self {
        Self { revision: 2, aces: Vec::new() }
    }
}

impl Acl {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let number = |bytes: &[u8], at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
        let mut rest = bytes.get(HEADER..)?;
        let next = |_| {
            let (ace, after) = rest.split_at_checked(number(rest, 2).filter(|&size| size >= 4)?)?;
            rest = after;
            Some(Ace(ace.into()))
        };
        Some(Self { revision: bytes[0], aces: (0..number(bytes, 4)?).map(next).collect::<Option<_>>()? })
    }

    pub fn bytes(&self) -> io::Result<Vec<u8>> {
        let aces: Vec<u8> = self.aces.iter().flat_map(|ace| ace.0.iter().copied()).collect();
        let size = u16::try_from(HEADER + aces.len()).map_err(|_| io::Error::other("its access list is full"))?;
        Ok([&[self.revision, 0][..], &size.to_le_bytes(), &(self.aces.len() as u16).to_le_bytes(), &[0, 0], &aces]
            .concat())
    }

    /// False if it was there. Windows reads a list in order: own denials, own grants, then what is inherited.
    pub fn add(&mut self, ace: Ace) -> io::Result<bool> {
        if self.aces.contains(&ace) {
            return Ok(false);
        }
        let own = self.aces.iter().take_while(|ace| !ace.is_inherited()).count();
        if ace.0[0] == LABEL && self.aces[..own].iter().any(|other| other.0[0] == LABEL) {
            return Err(io::Error::other("it has an integrity label of its own, which would be lost"));
        }
        self.aces.insert(if ace.0[0] == DENY { 0 } else { own }, ace);
        Ok(true)
    }

    pub fn remove(&mut self, ace: &Ace) {
        self.aces.retain(|other| other != ace);
    }
}

#[cfg(test)]
mod tests {
    use super::super::sid::Sid;
    use super::*;

    fn ace(kind: Kind, is_folder: bool) -> Ace {
        Ace::of(&Entry { path: "".into(), kind, sid: Sid::everyone(), is_private: false }, is_folder)
    }

    #[test]
    fn each_kind_has_its_type_inheritance_and_mask() {
        for (kind, is_folder, head) in [
            (Kind::Write, true, [0, 3, 20, 0, 0x56, 0x01, 0x11, 0]),
            (Kind::Write, false, [0, 0, 20, 0, 0x56, 0x01, 0x11, 0]),
            (Kind::Protect, true, [1, 3, 20, 0, 0x56, 0x01, 0x0d, 0]),
            (Kind::Pin, true, [1, 0, 20, 0, 0, 0, 0x01, 0]),
            (Kind::NoDeleteChild, true, [1, 2, 20, 0, 0x40, 0, 0, 0]),
            (Kind::LowLabel, true, [0x11, 3, 20, 0, 1, 0, 0, 0]),
        ] {
            assert_eq!(ace(kind, is_folder).0, [&head[..], &Sid::everyone().bytes()].concat(), "{kind:?}");
        }
    }

    #[test]
    fn entries_go_in_their_place_once_and_leave_no_trace() {
        let (own, inherited) =
            (Ace::full_control(&Sid::everyone().bytes()), Ace::new(DENY, INHERITED, 2, &Sid::everyone().bytes()));
        let before = Acl { revision: 4, aces: vec![own.clone(), inherited.clone()] }.bytes().unwrap();
        assert_eq!(before[..HEADER], [4, 0, 48, 0, 2, 0, 0, 0]);
        // Windows may leave room after the last entry.
        let mut acl = Acl::parse(&[&before[..], &[0; 12]].concat()).unwrap();
        let (grant, denial) = (ace(Kind::Write, true), ace(Kind::Protect, true));
        assert_eq!([&grant, &denial, &grant].map(|ace| acl.add(ace.clone()).unwrap()), [true, true, false]);
        assert_eq!(acl.aces, [denial.clone(), own, grant.clone(), inherited]);
        [grant, denial].iter().for_each(|ace| acl.remove(ace));
        assert_eq!(acl.bytes().unwrap(), before);
    }

    #[test]
    fn a_label_of_the_users_is_not_replaced() {
        let mut acl = Acl { revision: 2, aces: vec![Ace::new(LABEL, 0, 3, &Sid::low_integrity().bytes())] };
        assert!(acl.add(ace(Kind::LowLabel, true)).is_err());
        assert!(Acl::default().add(ace(Kind::LowLabel, true)).unwrap());
    }

    #[test]
    fn a_list_that_is_cut_short_or_too_long_is_an_error() {
        let whole = Acl { revision: 2, aces: vec![ace(Kind::Pin, true)] }.bytes().unwrap();
        assert!((0..whole.len()).all(|length| Acl::parse(&whole[..length]).is_none()));
        assert!(Acl { revision: 2, aces: vec![ace(Kind::Pin, true); 4000] }.bytes().is_err());
    }
}
