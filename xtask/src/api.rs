//! Lists the public Rust API, and holds it to that of the last release.
//!
//! Each line is an exported name and one fact about it. A release's facts must all still hold. Some
//! lines are demands on users' code instead: a variant or a field that a pattern must name, or a
//! method that an `impl` must have. Those may go, but a released name may gain none.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use public_api::PublicItem;
use regex::Regex;
use serde_json::Value;

use crate::{Result, project};

const FOLDER: &str = "tests/compatibility/api";
/// `ipusim`, and each crate that it exports from.
const CRATES: [&str; 11] = [
    "ipusim",
    "ipusim-codelets",
    "ipusim-diagnostic",
    "ipusim-graph",
    "ipusim-machine",
    "ipusim-onnx",
    "ipusim-ops",
    "ipusim-region",
    "ipusim-report",
    "ipusim-schedule",
    "ipusim-vertex",
];
/// What comes between a name and its fact, or its demand.
const HAS: &str = ": ";
const DEMANDS: &str = " demands ";
/// Traits that stable code cannot name.
const UNSTABLE: [&str; 4] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin", "TrivialClone"];

#[derive(clap::Args)]
pub struct Options {
    /// Rewrites the listing of this checkout.
    #[arg(long)]
    update: bool,
    /// Rewrites the listing of the last release, from a checkout of it.
    #[arg(long, value_name = "DIR")]
    release: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let [current, released] =
        ["current.txt", "released.txt"].map(|name| project::root().join(FOLDER).join(name));
    let write = |path: &Path, text: &str| fs::write(path, text).map_err(about(path));
    if let Some(checkout) = &options.release {
        return write(&released, &listing(checkout)?);
    }
    let (ours, read) = (listing(project::root())?, |x| fs::read_to_string(x).map_err(about(x)));
    let breaks = breaks(&read(&released)?, &ours);
    if !breaks.is_empty() {
        return Err(format!("programs for the last release would break:\n{}", breaks.join("\n")));
    }
    if options.update {
        return write(&current, &ours);
    }
    if !read(&current)?.lines().eq(ours.lines()) {
        return Err("the API has changed: if that is meant, run `cargo xtask api --update`".into());
    }
    println!("The API keeps all of the last release's.");
    Ok(())
}

fn breaks(released: &str, ours: &str) -> Vec<String> {
    let [released, ours] = [released, ours].map(|text| BTreeSet::from_iter(text.lines()));
    let names = BTreeSet::from_iter(released.iter().filter_map(|x| Some(x.split_once(HAS)?.0)));
    let lost = released.difference(&ours).filter(|line| !line.contains(DEMANDS));
    let is_of_released =
        |line: &&&str| line.split_once(DEMANDS).is_some_and(|x| names.contains(x.0));
    let demanded = ours.difference(&released).filter(is_of_released);
    lost.map(|line| format!("- {line}")).chain(demanded.map(|line| format!("+ {line}"))).collect()
}

fn listing(checkout: &Path) -> Result<String> {
    // The switch that gives JSON on a stable compiler changes how some dependencies are built.
    let target = project::target().join("api");
    let mut cargo = project::cargo();
    cargo.current_dir(checkout).env("CARGO_TARGET_DIR", &target).env("RUSTC_BOOTSTRAP", "1");
    cargo.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json --cap-lints=allow");
    cargo.args(["doc", "--quiet", "--locked", "--lib", "--no-deps", "--no-default-features"]);
    // Cargo would take another checkout's output for its own.
    fs::remove_dir_all(target.join("doc")).ok();
    project::run(cargo.args(CRATES.map(|name| format!("--package={name}"))))?;

    let read =
        |name: String| Ok((name.clone(), Crate::read(&target.join(format!("doc/{name}.json")))?));
    let crates =
        CRATES.map(|name| read(name.replace('-', "_"))).into_iter().collect::<Result<_>>()?;
    // Where an item is defined is no part of the API.
    let modules = Regex::new(r"\b([a-z_][a-z0-9_]*::)+").expect("the pattern is valid");
    let mut lister = Lister { crates: &crates, modules, lines: BTreeSet::new() };
    let top = &crates["ipusim"];
    lister.item("ipusim", top, &top.json["root"])?;
    Ok(lister.lines.into_iter().map(|line| line + "\n").collect())
}

/// What rustdoc says of one crate.
struct Crate {
    json: Value,
    /// By id, each item as it is declared.
    declared: HashMap<u64, PublicItem>,
}

impl Crate {
    fn read(path: &Path) -> Result<Self> {
        let json = serde_json::from_slice(&fs::read(path).map_err(about(path))?);
        let mut own = Self { json: json.map_err(about(path))?, declared: HashMap::new() };
        let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build();
        for item in api.map_err(about(path))?.into_items() {
            // A trait's methods are listed with the trait, and not again with each `impl`.
            let [inner, parent] = [Some(item.id()), item.parent_id()]
                .map(|id| &own.item(&id.map(|id| id.0).into())["inner"]);
            if inner["function"].is_null() || parent["impl"]["trait"].is_null() {
                own.declared.insert(item.id().0.into(), item);
            }
        }
        Ok(own)
    }

    /// Null if it is hidden, or of another crate.
    fn item(&self, id: &Value) -> &Value {
        &self.json["index"][id.to_string()]
    }
}

struct Lister<'a> {
    crates: &'a HashMap<String, Crate>,
    modules: Regex,
    lines: BTreeSet<String>,
}

impl Lister<'_> {
    /// Lists an item of `home` that is exported as `name`.
    fn item(&mut self, name: &str, home: &Crate, id: &Value) -> Result<()> {
        let item = home.item(id);
        let Some((kind, inner)) = item["inner"].as_object().and_then(|x| x.iter().next()) else {
            return self.import(name, home, id);
        };
        if kind == "module" {
            for id in list(&inner["items"]) {
                let (child, import) = (home.item(id), &home.item(id)["inner"]["use"]);
                match (child["name"].as_str(), import["name"].as_str()) {
                    _ if import["is_glob"] == true => self.item(name, home, &import["id"])?,
                    // A name may stand for a macro, and for a private module too.
                    _ if home.item(&import["id"])["inner"]["module"]["is_stripped"] == true => {}
                    (_, Some(own)) => self.item(&format!("{name}::{own}"), home, &import["id"])?,
                    (Some(own), _) => self.item(&format!("{name}::{own}"), home, id)?,
                    _ => {}
                }
            }
            return Ok(());
        }
        self.declare(name, home, id);
        self.members(name, home, (item, inner));
        for id in list(&inner["impls"]).iter().chain(list(&inner["implementations"])) {
            let block = &home.item(id)["inner"]["impl"];
            let of_trait = block["trait"]["path"].as_str().and_then(|path| path.rsplit(':').next());
            if block["is_negative"] == true
                || !block["blanket_impl"].is_null()
                || of_trait.is_some_and(|name| UNSTABLE.contains(&name))
            {
                continue;
            }
            let all = of_trait.map(|_| id).into_iter().chain(list(&block["items"]));
            all.for_each(|id| self.declare(name, home, id));
        }
        Ok(())
    }

    /// The fields, the variants and their fields, or the items of a trait.
    fn members(&mut self, name: &str, home: &Crate, (item, inner): (&Value, &Value)) {
        let (plain, tuple) = (&inner["kind"]["plain"], list(&inner["kind"]["tuple"]));
        let named = if plain.is_null() { &inner["kind"]["struct"] } else { plain };
        let is_closed = !list(&item["attrs"]).contains(&"non_exhaustive".into())
            && named["has_stripped_fields"] != true
            && !tuple.contains(&Value::Null);
        let all = [list(&named["fields"]), tuple, list(&inner["variants"]), list(&inner["items"])];
        for id in all.into_iter().flatten() {
            self.declare(name, home, id);
            let (member, kinds) = (home.item(id), &home.item(id)["inner"]);
            let is_provided = kinds["function"]["has_body"] == true
                || !kinds["assoc_const"]["value"].is_null()
                || !kinds["assoc_type"]["type"].is_null();
            let Some(own) = member["name"].as_str() else { continue };
            if is_closed && !is_provided {
                self.lines.insert(format!("{name}{DEMANDS}{own}"));
            }
            if !kinds["variant"].is_null() {
                self.members(&format!("{name}::{own}"), home, (member, &kinds["variant"]));
            }
        }
    }

    /// Lists an item that `home` exports from another crate.
    fn import(&mut self, name: &str, home: &Crate, id: &Value) -> Result<()> {
        let summary = &home.json["paths"][id.to_string()];
        let path = Vec::from_iter(list(&summary["path"]).iter().filter_map(Value::as_str));
        let Some(&first) = path.first() else { return Ok(()) };
        if !first.starts_with("ipusim") {
            self.lines.insert(format!("{name}{HAS}pub use {first}::{}", path[path.len() - 1]));
            return Ok(());
        }
        let other =
            self.crates.get(first).ok_or(format!("`{name}` is of `{first}`: add it to CRATES"))?;
        let mut paths = other.json["paths"].as_object().into_iter().flatten();
        let found =
            paths.find(|(_, x)| x["path"] == summary["path"] && x["kind"] == summary["kind"]);
        match found.and_then(|(id, _)| id.parse().ok()).filter(|id| !other.item(id).is_null()) {
            Some(id) => self.item(name, other, &id),
            None => Ok(()),
        }
    }

    fn declare(&mut self, name: &str, home: &Crate, id: &Value) {
        if let Some(declared) = id.as_u64().and_then(|id| home.declared.get(&id)) {
            // Private fields are no part of it either.
            let declared = declared.to_string();
            let declared = declared.strip_suffix("(_)").unwrap_or(&declared);
            self.lines.insert(format!("{name}{HAS}{}", self.modules.replace_all(declared, "")));
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

#[test]
fn only_what_would_break_a_program_is_a_break() {
    let released = "a::E: pub enum E\na::E: pub E::X\na::E demands X\na::f: pub fn f()";
    let with = |more: &str| breaks(released, &format!("{released}\n{more}"));
    assert_eq!(with("a::g: pub fn g()\na::F: pub enum F\na::F demands Y"), [""; 0]);
    assert_eq!(with("a::E demands Y"), ["+ a::E demands Y"]);
    assert_eq!(breaks(released, &released.replace("a::E demands X\n", "")), [""; 0]);
    assert_eq!(breaks(released, &released.replace("f()", "f(u8)")), ["- a::f: pub fn f()"]);
}
