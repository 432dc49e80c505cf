//! Validation against an independent JSON Schema validator, with many values at every place that the schema has.

use serde_json::{Value as Json, json};

use super::memory::Memory;
use super::{Local, Manifest, raw, shape};

const PUBLISHED: &str = include_str!("../../schema/team.schema.json");

/// One step from a table or list to a value in it.
#[derive(Clone, Debug)]
enum Step {
    Key(String),
    Item,
}

/// The way to every value that `schema` describes.
fn places(schema: &Json, way: &[Step], found: &mut Vec<Vec<Step>>) {
    let named = schema["properties"].as_object().into_iter().flatten().map(|(key, child)| (key.as_str(), child));
    let keys = named.chain([("a", &schema["additionalProperties"])]).map(|(key, child)| (Step::Key(key.into()), child));
    for (step, child) in keys.chain([(Step::Item, &schema["items"])]).filter(|(_, child)| child.is_object()) {
        let way = [way, &[step]].concat();
        places(child, &way, found);
        found.push(way);
    }
    for alternative in schema["anyOf"].as_array().into_iter().flatten() {
        places(alternative, way, found);
    }
}

/// A valid manifest, with `value` put at the end of `way`.
fn manifest_with(way: &[Step], value: &Json) -> Json {
    let mut manifest = json!({"agents": {"a": {"command": "x"}}});
    let with_required_keys = json!({
        "phases": [{"name": "a", "agents": "a"}],
        "webhooks": [{"url": "http://localhost/"}],
        "notify": {"command": "x"},
        "queue": {"workers": "a"},
        "tasks": [{"id": "a"}],
    });
    if let Some(Step::Key(key)) = way.first()
        && let Some(table) = with_required_keys.get(key)
    {
        manifest[key] = table.clone();
    }
    let mut place = &mut manifest;
    for step in way {
        place = match step {
            Step::Key(key) => &mut place[key],
            Step::Item => {
                if !place.is_array() {
                    *place = json!([null]);
                }
                &mut place[0]
            }
        };
    }
    *place = value.clone();
    manifest
}

/// Every JSON type, the edges of ranges, and what serde would take for a struct or an enum.
fn values() -> Vec<Json> {
    let values = json!([
        null, true, false, -1, 0, 1, 2.0, 1.5, 101, 1001, 4_294_967_296_u64, "a", "all", "a b", "+90 x 30",
        [], ["a"], [1], [["a"]], [{}], ["30s", 2, "1h", 5], {}, {"a": "a"}, {"all": null}, {"x-a": 1},
    ]);
    values.as_array().unwrap().clone()
}

/// The one leniency of validation: a number such as `1.5` passes wherever its text would.
fn is_fraction_for_text(validator: &jsonschema::Validator, way: &[Step], value: &Json) -> bool {
    value.is_f64() && validator.is_valid(&manifest_with(way, &value.to_string().into()))
}

/// Each problem's message and help, in a fixed order.
fn problems(detail: Option<&crate::base::error::Detail>) -> Vec<String> {
    let all = detail.into_iter().flat_map(|detail| &detail.json);
    let mut problems: Vec<_> = all.map(|problem| format!("{} {}", problem["message"], problem["help"])).collect();
    problems.sort();
    problems
}

/// The problems of decoding alone.
fn decode(name: &str, text: &str) -> Vec<String> {
    let files = Memory(&[(name, text.as_bytes())]);
    let manifest = Manifest::load(&std::path::Path::new("/app").join(name), &files, Local::Ignore);
    let manifest = manifest.unwrap_or_else(|error| panic!("serde refuses what the schema accepts: {error:?}\n{text}"));
    problems(manifest.diagnostics.render().as_ref())
}

/// A manifest's own key by that name has a schema as its value, and stays.
fn remove_descriptions(schema: &mut Json) {
    match schema {
        Json::Object(keys) => {
            keys.retain(|key, value| key != "description" || value.is_object());
            keys.values_mut().for_each(remove_descriptions);
        }
        Json::Array(items) => items.iter_mut().for_each(remove_descriptions),
        _ => {}
    }
}

#[test]
fn the_compiled_in_schema_is_that_of_the_raw_types() {
    let mut schema = raw::schema();
    assert!(serde_json::from_str::<Json>(PUBLISHED).unwrap() == schema, "stale: run scripts/generate");
    remove_descriptions(&mut schema);
    assert!(serde_json::from_str::<Json>(shape::RULES).unwrap() == schema, "stale: run scripts/generate");
}

#[test]
fn validation_and_the_published_schema_agree_in_toml_and_yaml() {
    let schema: Json = serde_json::from_str(PUBLISHED).unwrap();
    let validator = jsonschema::validator_for(&schema).unwrap();
    let mut ways = vec![Vec::new()];
    places(&schema, &[], &mut ways);
    assert!(ways.len() > 150);
    // A path there is read before anything is decoded.
    ways.retain(|way| !matches!(way.first(), Some(Step::Key(key)) if key == "include"));
    for way in ways {
        for value in values() {
            let manifest = manifest_with(&way, &value);
            let yaml = serde_yaml::to_string(&manifest).unwrap();
            let problems = decode("team.yaml", &yaml);
            if validator.is_valid(&manifest) {
                assert!(problems.is_empty(), "only the schema accepts {manifest}: {problems:?}");
            } else if problems.is_empty() && !is_fraction_for_text(&validator, &way, &value) {
                let resolved = Memory(&[("team.yaml", yaml.as_bytes())]).resolve();
                assert!(resolved.is_err(), "only the schema refuses {manifest}");
            }
            // TOML has no null, and only a table at the top.
            if let Ok(toml) = toml::Table::try_from(&manifest)
                && !yaml.contains("null")
            {
                assert_eq!(decode("team.toml", &toml.to_string()), problems, "{manifest}");
            }
        }
    }
}
