//! Text that the line doesn't show, such as a variable's value or a program's output.
//!
//! It is one private-use character whose low bits say where the text came from. So it travels through variables,
//! pipes and `sh -c` strings like any other text.

const FIRST: u32 = 0x10_FF00;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Origin(u8);

impl Origin {
    /// Nothing to remark on, such as a file of the project.
    pub const PLAIN: Self = Self(0);
    pub const DOWNLOAD: Self = Self(1);
    /// A download that went through a file.
    pub const SAVED_DOWNLOAD: Self = Self(2);
    pub const DECODED: Self = Self(4);
    pub const SECRET: Self = Self(8);
    /// The output of a program that the gate knows nothing about.
    pub const COMPUTED: Self = Self(16);
    /// A variable that the line doesn't set, so it may be empty.
    pub const UNSET: Self = Self(32);
    /// A variable named like a secret. Sending one as a header is everyday work, unlike sending a credential file.
    pub const SECRET_VARIABLE: Self = Self(64);

    pub fn of(text: &str) -> Self {
        if text.is_ascii() {
            return Self::PLAIN;
        }
        text.chars().filter_map(Self::of_char).fold(Self::PLAIN, |all, one| all | one)
    }

    pub fn of_all(texts: &[String]) -> Self {
        texts.iter().fold(Self::PLAIN, |all, text| all | Self::of(text))
    }

    fn of_char(character: char) -> Option<Self> {
        u8::try_from(u32::from(character).checked_sub(FIRST)?).ok().map(Self)
    }

    pub fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn text(self) -> String {
        char::from_u32(FIRST + u32::from(self.0)).into_iter().collect()
    }
}

impl std::ops::BitOr for Origin {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

pub(crate) fn is_unknown(character: char) -> bool {
    Origin::of_char(character).is_some()
}

/// What a file holds once `text` is written to it.
pub(crate) fn saved(text: &str) -> String {
    let origin = Origin::of(text);
    if origin.has(Origin::DOWNLOAD) {
        (origin.without(Origin::DOWNLOAD) | Origin::SAVED_DOWNLOAD).text()
    } else {
        text.into()
    }
}
