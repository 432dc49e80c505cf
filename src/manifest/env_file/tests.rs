use super::*;

/// In an environment with `SHELL_VAR=shell` and `HOST=outer`.
fn read(text: &str) -> Result<(Variables, Vec<Finding>), Finding> {
    let environment = [("SHELL_VAR", "shell"), ("HOST", "outer")].map(|(key, value)| (key.into(), value.into()));
    let mut variables = Variables::default();
    let warnings = variables.add(&parse(text)?, &environment.into())?;
    Ok((variables, warnings))
}

#[test]
fn the_usual_forms() {
    let text = "# note\nexport A=1\n\tB = two words # why\nC=\"a\\n#\\\"b\" # c\nD='$x\\n'\nE=\nF=a#b=c\nG=\"x\ny\"\nH: yaml\n\
        export SHELL_VAR # passed on\nUNSET\nA\nexported= #";
    let pairs: Vec<String> = read(text).unwrap().0.values.iter().map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(pairs.join("|"), "A=1|B=two words|C=a\n#\"b|D=$x\\n|E=|F=a#b=c|G=x\ny|H=yaml|SHELL_VAR=shell|exported=");
}

#[test]
fn values_are_expanded_and_unescaped() {
    for (typed, value) in [
        ("${HOST}/api", "db/api"),
        ("\"$HOST:$SHELL_VAR.x\"", "db:shell.x"),
        ("${LITERAL}", "$HOST"),
        ("${NONE:-a} ${EMPTY:-b} ${EMPTY-c} ${HOST:-$NONE}", "a b  db"),
        ("${NONE:+a}${EMPTY:+b}${EMPTY+c}${HOST:+d}${HOST:?why}", "cddb"),
        ("${NONE:-${NEITHER:-{\"é\": \"$HOST\"}}}", "{\"é\": \"db\"}"),
        ("'${HOST}'", "${HOST}"),
        (r#""\${HOST} \\$HOST \t\r\d""#, "${HOST} \\db \t\r\\d"),
        (r"\$HOST \n ^a\$", r"$HOST \n ^a\$"),
        (
            "$ 5$ $1 pa$$HOST $(id) ${{ vars.X }} ${HOST/a/b} ${HOST",
            "$ 5$ $1 pa$$HOST $(id) ${{ vars.X }} ${HOST/a/b} ${HOST",
        ),
        (r"'Let\'s'", "Let's"),
        (r"'say \'#1\' now'", "say '#1' now"),
        (r"'say \'hi\'' # it's so", "say 'hi'"),
        (r"'C:\temp\'", r"C:\temp\"),
    ] {
        let (variables, warnings) = read(&format!("HOST=db\nEMPTY=\nLITERAL='$HOST'\nX={typed}\nY='y'")).unwrap();
        assert_eq!((&*variables.values["X"], warnings), (value, Vec::new()), "{typed}");
    }
}

#[test]
fn an_unknown_name_stays_with_a_warning_that_shows_no_part_of_a_password() {
    let (variables, warnings) = read("URL=${LATER}/api\nLATER=1\nPASSWORD=pa$word").unwrap();
    assert_eq!((&*variables.values["URL"], &*variables.values["PASSWORD"]), ("${LATER}/api", "pa$word"));
    assert_eq!(warnings.iter().map(|warning| warning.line).collect::<Vec<_>>(), [1, 3]);
    assert!(warnings[0].cause.contains("LATER") && !warnings[1].cause.contains("word"), "{warnings:?}");
}

#[test]
fn an_error_names_its_line_and_no_value() {
    let (deep, large) = (format!("B={}{}", "${N:-".repeat(20), "}".repeat(20)), format!("B={}", "$A".repeat(2000)));
    for line in ["a secret", "B=\"secret", "B=“secret”", "1=secret", "B='secret'y", "B=${N:?secret}", &deep, &large]
    {
        let error = read(&format!("A='{}\n'\n{line}", "x".repeat(1000))).err().unwrap();
        assert!(error.line == 3 && !error.cause.contains("secret"), "{line}: {error:?}");
    }
}

#[test]
fn what_a_release_without_expansion_read_is_kept() {
    let (variables, _) = read("A=$HOST\nB=\"\\$x\\t\\n\"\nC=$HOST\nC=plain").unwrap();
    assert_eq!(variables.unexpanded, [("A".into(), "$HOST".into()), ("B".into(), "$x\\t\n".into())].into());
}
