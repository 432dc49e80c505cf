//! The planner's invariants, on random teams and edits. `tests/sim` carries plans out.

use proptest::prelude::*;

use super::*;

const NOW: Time = Time(1_000_000);

#[derive(Clone, Debug)]
struct Choice {
    has_kind: bool,
    launch: u8,
    prompt: Option<u8>,
    count: Option<u8>,
    after_first: bool,
    window: Option<u8>,
}

fn manifest() -> impl Strategy<Value = String> {
    let agent = (
        any::<bool>(),
        0..2u8,
        prop::option::of(0..2u8),
        prop::option::weighted(0.3, 0..4u8),
        prop::bool::weighted(0.2),
        prop::option::of(0..2u8),
    );
    let agent = agent.prop_map(|(has_kind, launch, prompt, count, after_first, window)| Choice {
        has_kind,
        launch,
        prompt,
        count,
        after_first,
        window,
    });
    (prop::collection::vec(prop::option::weighted(0.8, agent), 5), 1..4u8, 0..3usize).prop_map(
        |(agents, max_columns, style)| {
            let mut text = format!("[layout]\nmax_columns = {max_columns}\n[agents]\n");
            let agents: Vec<(usize, Choice)> =
                agents.into_iter().enumerate().filter_map(|(at, choice)| Some((at, choice?))).collect();
            for (at, choice) in &agents {
                text += &format!(
                    "[agents.a{at}]\nargs = [{}]\n{}\n",
                    choice.launch,
                    if choice.has_kind { "kind = 'claude'" } else { "command = 'run'" }
                );
                text.extend(choice.prompt.filter(|_| choice.has_kind).map(|prompt| format!("prompt = 'p{prompt}'\n")));
                text.extend(choice.count.map(|count| format!("count = {count}\n")));
                text.extend(
                    (choice.after_first && *at != agents[0].0).then(|| format!("after = 'a{}'\n", agents[0].0)),
                );
            }
            for window in 0..2 {
                let names: Vec<String> = agents
                    .iter()
                    .rev()
                    .filter(|(_, choice)| choice.window == Some(window))
                    .map(|(at, _)| format!("a{at}"))
                    .collect();
                text += &format!("[windows.w{window}]\n{} = {names:?}\n", ["panes", "columns", "rows"][style]);
            }
            text
        },
    )
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn a_team_that_runs_as_declared_needs_nothing(text in manifest()) {
        let team = crate::testing::team(&text);
        prop_assert_eq!(plan(&team, &ideal::snapshot(team.clone()), NOW, &Intent::default()), Plan::default());
    }

    #[test]
    fn every_edit_shows_in_the_plan((old, new) in (manifest(), manifest())) {
        let (old, new) = (crate::testing::team(&old), crate::testing::team(&new));
        let differs = old != new;
        prop_assert!(!differs || !plan(&new, &ideal::snapshot(old), NOW, &Intent::default()).actions.is_empty());
    }
}
