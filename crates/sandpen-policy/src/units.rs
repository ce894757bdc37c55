//! Durations and sizes, as people write them.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timeout(pub Duration);

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = match text.trim().parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        };
        let time = time.filter(|time| !time.is_zero()).map(Self);
        time.ok_or_else(|| format!("{text:?} is not a time above zero; write 90, \"30s\", \"10m\" or \"7d\""))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size =
            text.trim().parse::<bytesize::ByteSize>().ok().map(|size| Self(size.0)).filter(|size| size.0 >= 1 << 20);
        size.ok_or_else(|| format!("{text:?} is not a size; write 1MiB or more, such as \"512MiB\" or \"4GiB\""))
    }
}

macro_rules! number_or_text {
    ($($name:ident),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let value = toml::Value::deserialize(from)?;
                value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"] })
            }
        }
    )*};
}

number_or_text!(Timeout, Size);
