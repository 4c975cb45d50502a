//! The facts about a crash's surroundings that buckets are compared by.

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;
use whycrash_model::Report;

/// A way in which crashes can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Property {
    /// The machine's name.
    Host,
    /// The processor's model.
    Cpu,
    /// A feature that the processor lacks.
    MissingFeature,
    /// The operating system and its release.
    Os,
    /// The language runtime and its release.
    Runtime,
    /// A loaded agent.
    Agent,
    /// A loaded library.
    Library,
}

impl Property {
    /// Whether a crash can have several values of it, or none.
    pub(super) fn is_list(self) -> bool {
        matches!(self, Self::MissingFeature | Self::Agent | Self::Library)
    }
}

pub(super) type TraitId = u32;

/// Each value of each property, stored once. A list that is known, though it may be empty, has the empty value too.
#[derive(Default)]
pub(super) struct Traits {
    ids: FxHashMap<Property, FxHashMap<String, TraitId>>,
    values: Vec<(Property, String)>,
}

impl Traits {
    pub fn of(&mut self, report: &Report) -> Vec<TraitId> {
        let context = &report.context;
        let os = context.os.map(|os| format!("{os:?} {}", context.os_version.as_deref().unwrap_or_default()));
        let runtime = report
            .runtime
            .zip(context.runtime_version.as_ref())
            .map(|(runtime, version)| format!("{} {version}", runtime.title()));
        // Linux's version is in some kinds of evidence and not in others, which says nothing about the machine.
        let os = os.filter(|_| context.os_version.is_some() || context.os != Some(whycrash_model::Os::Linux));
        let single = [
            (Property::Host, &context.host),
            (Property::Cpu, &context.cpu),
            (Property::Os, &os),
            (Property::Runtime, &runtime),
        ];
        let mut ids: Vec<TraitId> = single
            .into_iter()
            .filter_map(|(property, value)| Some(self.id(property, value.as_deref()?.trim())))
            .collect();
        let lists_modules = !context.libraries.is_empty() || !context.agents.is_empty() || context.lists_modules;
        let lists: [(Property, bool, Vec<String>); 3] = [
            (
                Property::MissingFeature,
                context.cpu.is_some() || !context.cpu_lacks.is_empty(),
                context.cpu_lacks.iter().map(ToString::to_string).collect(),
            ),
            (
                Property::Agent,
                lists_modules,
                context.agents.iter().map(|name| crate::signature::module_name(name)).collect(),
            ),
            (
                Property::Library,
                lists_modules,
                context.libraries.iter().map(|name| crate::signature::module_name(name)).collect(),
            ),
        ];
        for (property, _, values) in lists.into_iter().filter(|list| list.1) {
            ids.extend(values.iter().map(String::as_str).chain([""]).map(|value| self.id(property, value)));
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn id(&mut self, property: Property, value: &str) -> TraitId {
        let ids = self.ids.entry(property).or_default();
        ids.get(value).copied().unwrap_or_else(|| {
            let id = self.values.len() as TraitId;
            ids.insert(value.to_owned(), id);
            self.values.push((property, value.to_owned()));
            id
        })
    }

    pub fn get(&self, id: TraitId) -> (Property, &str) {
        let (property, value) = &self.values[id as usize];
        (*property, value)
    }
}
