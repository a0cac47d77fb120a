//! The programs and the views that the caller wants to reach through an engine.

use super::Builder;
use crate::LoadOptions;
use crate::tree::{Data, Node};

impl<'a> Builder<'a> {
    pub(super) fn open_to_host(&mut self, options: &'a LoadOptions) {
        let as_node = |text: &str| Node { data: Data::Text(text.into()), span: None };
        self.each(&options.entry_points, |this, name| {
            let function = this.program(name, &as_node(name))?;
            let body = this.graph.block(|graph| graph.call(function))?;
            Ok(this.graph.entry_point(name, body)?)
        });
        self.each(&options.exposed, |this, text| {
            let view = this.names.scope().read_view(&as_node(text))?;
            Ok(this.graph.expose(text, &view)?)
        });
    }
}
