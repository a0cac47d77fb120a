//! Reads a table of published figures. `xtask/validation/README.md` describes the columns.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Table, networks};
use crate::Result;

/// A published figure, and how to ask ipusim for its own.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub family: String,
    pub name: String,
    pub machine: String,
    pub is_one_chip: bool,
    /// Whether it has the grade C.
    pub is_guide: bool,
    pub graph: PathBuf,
    pub flags: Vec<String>,
    /// What ipusim lacks for it, if it cannot be run.
    pub needs: Option<String>,
    pub cycles: u64,
    pub live_bytes: Option<u64>,
    pub max_tile_bytes: Option<u64>,
}

#[derive(Deserialize)]
struct Program {
    family: String,
    graph: String,
    workload: Option<String>,
    params: Option<String>,
    machine: String,
    ipus: Option<u32>,
    tiles_per_ipu: u32,
    cycles: u64,
    live_bytes: Option<u64>,
    max_tile_bytes: Option<u64>,
    grade: Option<String>,
    needs: Option<String>,
}

#[derive(Deserialize)]
struct Network {
    network: String,
    tokens: Option<u32>,
    precision: String,
    partials: String,
    batch: u32,
    host_io: String,
    machine: String,
    cycles: u64,
    grade: Option<String>,
}

pub fn read(table: Table, path: &Path) -> Result<Vec<Row>> {
    let dir = path.parent().expect("a table is in a folder");
    let rows = match table {
        Table::Networks => {
            let models = networks::write_all()?;
            Vec::from_iter(parse::<Network>(path)?.into_iter().map(|row| row.into_row(&models)))
        }
        _ => Vec::from_iter(parse::<Program>(path)?.into_iter().map(|row| row.into_row(dir))),
    };
    let has_zero =
        |row: &&Row| [Some(row.cycles), row.live_bytes, row.max_tile_bytes].contains(&Some(0));
    match rows.iter().find(has_zero) {
        Some(row) => Err(format!("{}: `{}` has a figure of 0", path.display(), row.name)),
        None if rows.is_empty() => Err(format!("{} has no rows", path.display())),
        None => Ok(rows),
    }
}

fn parse<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let rows = csv::Reader::from_path(path).and_then(|mut reader| reader.deserialize().collect());
    rows.map_err(|error| format!("{}: {error}", path.display()))
}

impl Program {
    fn into_row(self, dir: &Path) -> Row {
        let ipus = self.ipus.unwrap_or(1);
        let mut flags = vec![
            format!("--set=ipus={ipus}"),
            format!("--set=tiles_per_ipu={}", self.tiles_per_ipu),
        ];
        let params = self.params.iter().flat_map(|params| params.split_whitespace());
        flags.extend(params.map(|param| format!("--param={param}")));
        Row {
            graph: dir.join(match self.workload {
                Some(workload) => format!("workloads/{workload}.toml"),
                None => format!("graphs/{}.toml", self.graph),
            }),
            family: self.family,
            name: self.graph,
            machine: self.machine,
            is_one_chip: ipus == 1,
            is_guide: self.grade.as_deref() == Some("C"),
            flags,
            needs: self.needs,
            cycles: self.cycles,
            live_bytes: self.live_bytes,
            max_tile_bytes: self.max_tile_bytes,
        }
    }
}

impl Network {
    fn into_row(self, models: &Path) -> Row {
        let Self { network, precision, partials, batch, .. } = self;
        let mut name = format!("{precision}, batch {batch}");
        let mut flags = vec![
            format!("--precision={precision}"),
            format!("--partials={partials}"),
            format!("--param=batch={batch}"),
        ];
        // A ViT's tokens follow from its image.
        if let Some(tokens) = self.tokens.filter(|_| network == networks::BERT) {
            name += &format!(", {tokens} tokens");
            flags.push(format!("--param=tokens={tokens}"));
        }
        if self.host_io == "yes" {
            name += ", with transfers";
            flags.push("--host-io".to_owned());
        }
        Row {
            graph: models.join(format!("{network}.onnx")),
            family: if precision == "f8" { format!("{network}_f8") } else { network },
            name,
            machine: self.machine,
            is_one_chip: true,
            // Without a grade, a row whose conditions are not all stated is only a guide.
            is_guide: self.grade.map_or(!["yes", "no"].contains(&&*self.host_io), |x| x == "C"),
            flags,
            cycles: self.cycles,
            ..Row::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::validate::own_folder;

    #[test]
    fn every_row_has_its_credit_and_every_workload_a_row() {
        let mut used = BTreeSet::new();
        for table in [Table::Silicon, Table::Networks, Table::Model] {
            let path = own_folder().join(table.file().unwrap());
            for row in parse::<BTreeMap<String, String>>(&path).unwrap() {
                assert!(!row["source"].is_empty() && !row["grade"].is_empty(), "{row:?}");
            }
            let rows = read(table, &path).unwrap();
            assert!(rows.iter().all(|row| row.graph.is_file()));
            used.extend(rows.into_iter().map(|row| row.graph));
        }
        for entry in own_folder().join("workloads").read_dir().unwrap() {
            assert!(used.contains(&entry.unwrap().path()));
        }
    }
}
