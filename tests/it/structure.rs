//! The source, held against the structure that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::docs::{assert_none, captures, files, read};

/// The module that a file is.
fn module(path: &Path) -> Vec<String> {
    let name = path.with_extension("");
    name.iter().skip(1).map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect()
}

/// Each file of the product, with its code less comments and unit tests.
fn sources() -> Vec<(PathBuf, String)> {
    let is_product = |path: &PathBuf| !module(path).iter().any(|part| ["lib", "tests"].contains(&&**part));
    let code = |path: PathBuf| {
        let text = read(&path);
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        (path, code)
    };
    files("src", "rs").into_iter().filter(is_product).map(code).collect()
}

/// The top-level modules that `code` names. `depth` is how many `super`s lead from it to the crate.
fn imports(code: &str, depth: usize) -> Vec<&str> {
    let starts = Regex::new(&format!(r"\bcrate::|(?:super::){{{depth}}}")).unwrap();
    let mut paths = Vec::new();
    for rest in starts.find_iter(code).map(|start| &code[start.end()..]) {
        let mut open = 0;
        if !rest.starts_with('{') {
            paths.push(rest);
        }
        for (at, c) in rest.char_indices() {
            open += i32::from(c == '{') - i32::from(c == '}');
            match (open, c) {
                (..=0, _) => break,
                (1, '{' | ',') => paths.push(rest[at + 1..].trim_start()),
                _ => {}
            }
        }
    }
    let names = paths.into_iter().filter_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next());
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn imports_are_found_in_every_form() {
    let code = "use crate::a::{X, Y}; use crate::{b::{X, Y}, c,}; use super::near; super::super::d::f(crate::e::X);";
    assert_eq!(imports(code, 2), ["a", "b", "c", "d", "e"]);
}

#[test]
fn imports_follow_the_floors() {
    let page = read("docs/architecture.md");
    let floors = captures(r"(?m)^\| \d \|([^|]+)\|", page.split_once("## Floors").unwrap().1);
    let rank: BTreeMap<_, _> = floors.iter().rev().flat_map(|floor| captures(r"`(\w+)`", floor)).zip(0..).collect();
    let mut faults = Vec::new();
    for (path, code) in sources() {
        let parts = module(&path);
        let Some(own) = rank.get(&parts[0]) else {
            faults.push(format!("{}: docs/architecture.md puts `{}` on no floor", path.display(), parts[0]));
            continue;
        };
        let wrong = imports(&code, parts.len()).into_iter().filter(|name| rank.get(*name).is_none_or(|it| it > own));
        faults.extend(wrong.map(|name| format!("{}: `{}` may not import `{name}`", path.display(), parts[0])));
    }
    assert_none(faults);
}

#[test]
fn the_files_around_the_engine_import_each_other_in_no_circle() {
    for folder in ["engine", "daemon", "cluster", "driver", "frontend"] {
        // The files of a folder below count as one, since they are those of one type.
        let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (path, code) in sources() {
            let parts = module(&path);
            let [top, own, ..] = parts.as_slice() else { continue };
            if top == folder {
                let code = code.replace(&format!("crate::{folder}::"), &"super::".repeat(parts.len() - 1));
                let siblings = imports(&code.replace("crate::", ""), parts.len() - 1)
                    .into_iter()
                    .map(str::to_owned)
                    .collect::<Vec<_>>();
                uses.entry(own.clone()).or_default().extend(siblings.into_iter().filter(|name| name != own));
            }
        }
        assert!(uses.len() > 2, "{folder}");
        // Whatever cannot be taken away from the bottom up is in a circle, or rests on one.
        while let Some(lowest) =
            uses.keys().find(|name| uses[*name].iter().all(|used| !uses.contains_key(used))).cloned()
        {
            uses.remove(&lowest);
        }
        assert!(uses.is_empty(), "a circle in {folder}: {:?}", uses.keys());
    }
}

#[test]
fn no_type_has_methods_in_more_than_three_files() {
    let inherent = Regex::new(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{").unwrap();
    let mut places: BTreeMap<(String, String), BTreeSet<PathBuf>> = BTreeMap::new();
    for (path, code) in sources() {
        for found in inherent.captures_iter(&code) {
            places.entry((module(&path).remove(0), found[1].to_owned())).or_default().insert(path.clone());
        }
    }
    places.retain(|_, files| files.len() > 3);
    assert!(places.is_empty(), "{places:#?}");
}

#[test]
fn the_engine_and_the_scheduler_touch_nothing_outside_and_keep_no_closure() {
    let impure = Regex::new(
        r"std::(fs|io|net|os|process|thread|time)\b|\b(mio|rustix|tokio|libc)::|::now\(\)|rand::random|dyn Fn",
    )
    .unwrap();
    let mut faults = Vec::new();
    for (path, code) in sources().into_iter().filter(|(path, _)| ["engine", "scheduler"].contains(&&*module(path)[0])) {
        faults.extend(impure.find(&code).map(|found| format!("{}: {}", path.display(), found.as_str())));
    }
    assert_none(faults);
}

#[test]
fn each_function_on_the_way_of_a_submit_is_in_its_file() {
    let step = Regex::new(r"(?m)^\| \d+ \| `(?:\w+::)?(\w+)` \| \[[^]]+\]\(\.\./([^)]+)\)").unwrap();
    let page = read("docs/architecture.md");
    assert!(step.is_match(&page));
    for found in step.captures_iter(&page) {
        assert!(read(&found[2]).contains(&format!("fn {}(", &found[1])), "{}", &found[0]);
    }
}

/// Clippy has no lint for either of these.
#[test]
fn no_code_assigns_to_a_tuple_or_matches_on_the_unit_value() {
    let unusual = Regex::new(r"(?m)(?:^ *|=> )\([^;=\n]*,[^;=\n]*\) =\s|\bmatch \(\) \{").unwrap();
    let mut faults = Vec::new();
    for path in ["src", "tests", "benches"].into_iter().flat_map(|folder| files(folder, "rs")) {
        for found in unusual.find_iter(&read(&path)) {
            faults.push(format!("{}: {}", path.display(), found.as_str().trim()));
        }
    }
    assert_none(faults);
}
