//! Where the agent's text stands in a tool call.

use vaultsudo_common::tool::{Call, Definitions, Effect, Field, Name};

use crate::Redactor;

/// A longer value is content, such as a file's, and no pattern knows all the secrets in that.
const VALUE_BYTES: usize = 256;

impl Redactor<'_> {
    pub(crate) fn call(&self, call: &mut Call) {
        self.name(&mut call.name);
        call.operations.iter_mut().for_each(|operation| self.string(operation));
        call.content = self.salted(call.content);
        for effect in &mut call.effects {
            match effect {
                Effect::Read(path) | Effect::Write(path) | Effect::Delete(path) => self.text(path),
                Effect::Connect { host, .. } => self.string(host),
                // Its argument has the whole script, whose bounds a secret may cross.
                Effect::Run { argv, .. } => {
                    argv.truncate(1);
                    self.command(argv);
                }
                Effect::Sql(_) | Effect::More => {}
            }
        }
        let mut before = String::new();
        for field in &mut call.fields {
            let keys = field.keys();
            // `{"name": "DB_PASSWORD", "value": …}` and `["--token", …]` say it one value earlier.
            let follows =
                keys.ends_with("value") || field.path.ends_with(']') && before.starts_with('-');
            let labels = [keys, if follows { before } else { String::new() }];
            before = field.value[..field.value.floor_char_boundary(VALUE_BYTES)].into();
            self.field(field, &labels);
        }
    }

    fn field(&self, field: &mut Field, labels: &[String]) {
        let names_a_secret = || {
            let labels =
                labels.iter().flat_map(|it| [it.as_str(), parent(it)]).filter(|it| !it.is_empty());
            let probe: String = labels.flat_map(|it| ["\0", it, "=x\0", it, ": x"]).collect();
            crate::kinds(probe.as_bytes()).next().is_some()
        };
        self.string(&mut field.path);
        if field.value.len() > VALUE_BYTES || field.cut > 0 {
            field.value = self.marker("content", field.value.as_bytes());
        } else if names_a_secret() {
            field.value = self.marker("secret", field.value.as_bytes());
        } else {
            self.string(&mut field.value);
        }
    }

    pub(crate) fn definitions(&self, definitions: &mut Definitions) {
        definitions.read_only.iter_mut().for_each(|name| self.string(name));
        self.string(&mut definitions.server);
    }

    pub(crate) fn name(&self, name: &mut Name) {
        let mut text = name.as_str().to_owned();
        self.string(&mut text);
        // Markers can make it too long for a name.
        let whole = |_| Name::parse(&self.marker("rest", name.as_str().as_bytes()));
        *name = Name::try_from(text).or_else(whole).expect("a marker is short");
    }
}

/// All that is in `credentials` is secret, whatever its own key.
fn parent(keys: &str) -> &str {
    keys.rsplit_once('.').map_or("", |(parent, _)| parent)
}
