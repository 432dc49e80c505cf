//! What the published schema says beyond the raw types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

const AGENT_TABLES: [&str; 3] =
    ["/properties/defaults", "/properties/roles/additionalProperties", "/properties/agents/additionalProperties"];

/// Draft 7, which every editor's TOML and YAML support reads.
pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(state_maximum));
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    // YAML needs somewhere to define anchors.
    schema["patternProperties"] = json!({"^x-": {"description": "Ignored: a place for YAML anchors."}});
    schema["definitions"] = json!({"unset": {"description": "Unsets an inherited key.", "enum": [false, "", []]}});
    for table in AGENT_TABLES {
        let keys = schema.pointer_mut(&format!("{table}/properties")).and_then(Value::as_object_mut);
        keys.into_iter().flat_map(|keys| keys.values_mut()).for_each(allow_unset);
    }
    allow_unset(&mut schema["properties"]["notify"]);
    schema
}

fn allow_unset(key: &mut Value) {
    let description = key.as_object_mut().and_then(|key| key.shift_remove("description"));
    let mut forms = match key.get_mut("anyOf").map(Value::take) {
        Some(Value::Array(forms)) => forms,
        _ => vec![key.take()],
    };
    forms.push(json!({"$ref": "#/definitions/unset"}));
    *key = json!({"description": description, "anyOf": forms});
}

/// Validators ignore `"format": "uint32"`, so the limit of the type is given as a maximum.
fn state_maximum(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format == "uint32") && schema.get("maximum").is_none() {
        schema.insert("maximum".into(), u32::MAX.into());
    }
}
