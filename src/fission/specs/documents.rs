//! Cuts a spec file into documents, and reads each as leniently as Fission's CLI does.

use serde_json::Value;

use super::Remark;

/// The fields that lowering reads. Go matches their names in any case.
#[rustfmt::skip]
const TEXT_FIELDS: [&str; 24] = [
    "kind", "name", "namespace", "host", "relativeurl", "prefix", "method", "methods", "type",
    "alias", "version", "allowOrigins", "allowMethods", "allowHeaders", "exposeHeaders", "maxAge",
    "invocationMode", "path", "tls", "ExecutorType", "source", "resourceVersion", "function",
    "triggers",
];
#[rustfmt::skip]
const OTHER_FIELDS: [&str; 23] = [
    "metadata", "spec", "items", "keepPrefix", "functionref", "functionweights", "corsConfig",
    "allowCredentials", "createingress", "ingressconfig", "annotations", "InvokeStrategy",
    "ExecutionStrategy", "functionTimeout", "requestsPerPod", "onceOnly", "streaming",
    "idleTimeoutSeconds", "maxDurationSeconds", "state", "sticky", "SpecializationTimeout",
    "enabled",
];

/// One object of a file.
pub struct Document<'a> {
    pub object: Value,
    file: usize,
    first_line: usize,
    text: &'a str,
}

/// Other YAML in the folder, such as a Compose file or a chart, is none of the router's business.
pub fn mentions_fission(text: &str) -> bool {
    text.lines().any(|line| {
        let line = line.to_ascii_lowercase();
        let words: Vec<_> = line
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let is_sign = |pair: &[&str]| {
            matches!(pair, ["apiversion", "fission"] | ["kind", "httptrigger" | "function"])
        };
        !line.trim_start().starts_with('#') && words.windows(2).any(is_sign)
    })
}

pub fn read(file: usize, text: &str) -> Vec<Result<Document<'_>, Remark>> {
    let mut documents = Vec::new();
    for (first_line, text) in split(text) {
        let document = |object| Document { object, file, first_line, text };
        match serde_saphyr::from_str::<Value>(text) {
            Ok(Value::Null) => {}
            Ok(mut value) => {
                respell(&mut value);
                // As `kubectl get -o yaml` prints them.
                let objects = match value.get_mut("items").map(Value::take) {
                    Some(Value::Array(items)) => items,
                    _ => vec![value],
                };
                documents.extend(objects.into_iter().map(localise).map(document).map(Ok));
            }
            Err(error) => {
                let line = error.location().map_or(1, |at| at.line().max(1) as usize);
                let problem = error.without_snippet().to_string();
                let problem = problem.split(" at line ").next().unwrap_or_default();
                documents.push(Err(Remark {
                    file,
                    line: first_line + line - 1,
                    message: format!("this is not valid YAML: {problem}"),
                    help: Some("mend it, or list the file in .specignore".into()),
                }));
            }
        }
    }
    documents
}

/// Each document with the number of its first line. Any line that starts with `---` ends one.
fn split(text: &str) -> Vec<(usize, &str)> {
    let mut documents = Vec::new();
    let (mut first_line, mut start, mut offset) = (1, 0, 0);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if line.starts_with("---") {
            documents.push((first_line, &text[start..offset]));
            (first_line, start) = (index + 2, offset + line.len());
        }
        offset += line.len();
    }
    documents.push((first_line, &text[start..]));
    documents
}

/// Gives known fields their own spelling, and turns `name: 123` into the text that was meant.
fn respell(value: &mut Value) {
    let fields = match value {
        Value::Array(items) => return items.iter_mut().for_each(respell),
        Value::Object(fields) => fields,
        _ => return,
    };
    for (written, mut value) in std::mem::take(fields) {
        let mut known = TEXT_FIELDS.iter().chain(&OTHER_FIELDS);
        let known = known.find(|name| name.eq_ignore_ascii_case(&written));
        match known {
            None | Some(&"functionweights") => {}
            Some(name) if *name == "annotations" || TEXT_FIELDS.contains(name) => quote(&mut value),
            Some(_) => respell(&mut value),
        }
        fields.insert(known.map_or(written, |name| name.to_string()), value);
    }
}

fn quote(value: &mut Value) {
    match value {
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(quote),
        Value::Object(fields) => fields.values_mut().for_each(quote),
        Value::Null | Value::String(_) => {}
    }
}

/// Supplies the namespace, and drops what only a cluster can resolve.
fn localise(mut object: Value) -> Value {
    if !object.is_object() {
        return Value::Object(Default::default());
    }
    if let Some(metadata) = object.get_mut("metadata").filter(|it| it.is_object())
        && metadata["namespace"].as_str().is_none_or(str::is_empty)
    {
        metadata["namespace"] = "default".into();
    }
    if let Some(Value::Object(reference)) = object.pointer_mut("/spec/functionref") {
        reference.retain(|field, _| !matches!(&**field, "alias" | "version"));
    }
    object
}

impl Document<'_> {
    /// Points at `field`, such as `spec.methods[1]`, or at as much of that path as is written.
    pub fn remark(&self, field: &str, message: String, help: Option<String>) -> Remark {
        let lines: Vec<_> = self.text.lines().map(str::to_ascii_lowercase).collect();
        let mut at = 0;
        for step in field.split('.') {
            let key = step.split('[').next().unwrap_or(step).to_ascii_lowercase() + ":";
            let starts_with_key =
                |line: &String| line.trim_start_matches([' ', '-']).starts_with(&key);
            at += lines[at..].iter().position(starts_with_key).unwrap_or(0);
        }
        Remark { file: self.file, line: self.first_line + at, message, help }
    }
}
