//! Finds the download links in a registry's index page.

use std::collections::BTreeMap;

use sandpen_policy::settings::Registry;
use serde::Deserialize;

const PYTHON_PACKAGES: [&str; 5] = [".whl", ".tar.gz", ".zip", ".tar.bz2", ".tgz"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct NpmPage {
    versions: BTreeMap<String, NpmVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NpmVersion {
    dist: NpmFiles,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NpmFiles {
    tarball: String,
}

#[derive(Deserialize)]
struct PipPage {
    files: Vec<PipFile>,
}

#[derive(Deserialize)]
struct PipFile {
    url: String,
}

#[derive(Deserialize)]
struct CargoPage {
    dl: String,
}

pub(super) fn in_page(tool: Registry, page: &[u8]) -> Vec<String> {
    match tool {
        Registry::Npm => {
            let page: NpmPage = serde_json::from_slice(page).unwrap_or_default();
            page.versions.into_values().map(|version| version.dist.tarball).collect()
        }
        Registry::Pip => match serde_json::from_slice::<PipPage>(page) {
            Ok(page) => page.files.into_iter().map(|file| file.url).collect(),
            Err(_) => {
                let is_package = |link: &String| PYTHON_PACKAGES.iter().any(|ending| link.ends_with(ending));
                anchors(page).into_iter().filter(is_package).collect()
            }
        },
        Registry::Cargo => serde_json::from_slice::<CargoPage>(page).map(|page| page.dl).into_iter().collect(),
        _ => Vec::new(),
    }
}

/// Each `<a>`'s target, up to its query. A publisher's text is in other attributes, or has its `<` escaped.
pub(crate) fn anchors(html: &[u8]) -> Vec<String> {
    let mut reader = quick_xml::Reader::from_reader(html);
    let leniency = reader.config_mut();
    (leniency.check_end_names, leniency.allow_unmatched_ends, leniency.allow_dangling_amp) = (false, true, true);
    let mut links = Vec::new();
    loop {
        match reader.read_event() {
            Ok(quick_xml::events::Event::Start(tag)) if tag.name().as_ref().eq_ignore_ascii_case("a") => {
                let target = tag.html_attributes().flatten().find(|it| it.key.as_ref().eq_ignore_ascii_case("href"));
                links.extend(target.and_then(|it| it.value.split(['?', '#']).next().map(str::to_owned)));
            }
            Ok(quick_xml::events::Event::Eof) | Err(_) => return links,
            Ok(_) => {}
        }
    }
}
