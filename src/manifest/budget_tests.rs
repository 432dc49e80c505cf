//! Budgets, prices, `on_limit` and fallbacks, as far as the manifest alone decides them.

use super::role_tests::{refuses, warnings};
use crate::model::usage::Usd;
use crate::testing::team;

const CLAUDE: &str = "[agents.a]\nkind = 'claude'\n";
const CODEX: &str = "[agents.a]\nkind = 'codex'\nmodel = 'big-1.5'\n";
const OWN_KIND: &str = "[kinds.own]\ncommand = ['codex']\nready = '>'\n[agents.b]\nkind = 'own'\n";

#[test]
fn amounts_may_be_whole_or_not_and_an_agent_can_unset_a_default() {
    let team = team(&format!(
        "[budget]\nusd = 2.5\nper = '24h'\n[prices.'big-1.5']\ninput = 3\noutput = 0.15\n\
         [defaults]\nbudget = {{ tokens = 2_000 }}\n{CODEX}[agents.b]\nkind = 'claude'\nbudget = false"
    ));
    assert_eq!(team.budget.unwrap().to_string(), "$2.50 per 24h");
    assert_eq!(team.prices.of("big-1.5").unwrap().output, Usd(150_000_000));
    assert_eq!(["a", "b"].map(|name| team.agents[name].conduct.budget.and_then(|own| own.tokens)), [Some(2000), None]);
}

#[test]
fn a_budget_that_is_unclear_or_cannot_be_counted_is_refused() {
    for (manifest, cause) in [
        (format!("[budget]\nper = '1h'\n{CLAUDE}"), "this budget has no amount"),
        (format!("[budget]\nusd = 0\n{CLAUDE}"), "`usd` must be more than 0"),
        (format!("[budget]\nusd = nan\n{CLAUDE}"), "`usd` must be from 0 to"),
        (format!("[budget]\nusd = '$25'\n{CLAUDE}"), "write only the number"),
        (format!("[budget]\ntokens = '2M'\n{CLAUDE}"), "write only the number"),
        (format!("[budget]\ntokens = 5\nper = 24\n{CLAUDE}"), "give the unit"),
        (format!("{CLAUDE}budget = 25"), "say what it counts"),
        (format!("[prices.big-1.5]\ninput = 1\noutput = 1\n{CLAUDE}"), "has a dot in quotes"),
        (format!("[prices.big]\ninput = 1\n{CLAUDE}"), "needs both `input` and `output`"),
        (format!("[budget]\nusd = 5\n{CODEX}"), "add [prices.\"big-1.5\"]"),
        (
            format!("[roles.spare]\nkind = 'codex'\n{CLAUDE}fallback = ['spare']\nbudget.usd = 5"),
            "codex reports no cost",
        ),
        (format!("[budget]\nusd = 5\n{CLAUDE}{OWN_KIND}"), "cannot count what `b` uses"),
        (format!("{OWN_KIND}budget.tokens = 5"), "kind `own` keeps no record"),
        (format!("{OWN_KIND}on_limit = 'wait'"), "kind `own` cannot honour `on_limit`"),
        (format!("[roles.spare]\nkind = 'codex'\n{CLAUDE}fallback = ['spar']"), "unknown role `spar`"),
    ] {
        refuses(&[("team.toml", &manifest)], cause);
    }
    assert!(warnings(&format!("[budget]\ntokens = 5\n{CLAUDE}{OWN_KIND}")).contains("cannot count what `b` uses"));
}

#[test]
fn a_price_as_people_type_it_is_refused_with_the_fix() {
    for (prices, help) in [
        ("[prices.big]\ninput = 1,25", "with no comma or currency sign"),
        ("[prices.big]\ninput = $3 # for a million", "with no comma or currency sign"),
        ("[prices.big]\ninput = .5", "write a number like 0.5"),
        ("[prices.big*]", "other characters in quotes"),
        ("[prices.vendor.big]\ninput = 1\noutput = 1", "has a dot in quotes"),
        ("[prices]\nbig = 3", "give each model a table"),
        ("[[prices]]\nmodel = 'big'", "give each model a table"),
    ] {
        refuses(&[("team.toml", &format!("{prices}\n{CLAUDE}"))], help);
    }
}

#[test]
fn a_fallback_has_its_own_kind_and_account_and_the_agent_s_worktree() {
    let team = team(&format!(
        "[roles.spare]\nkind = 'codex'\n[roles.second]\nkind = 'claude'\nenv.CLAUDE_CONFIG_DIR = '/second'\n\
         {CLAUDE}model = 'opus'\nworktree = true\nfallback = ['spare', 'second']\n[agents.b]\nkind = 'claude'\nenv.PORT = 1"
    ));
    let specs: Vec<_> = team.agents["a"].specs().collect();
    assert_eq!((specs[1].kind.as_deref(), &specs[1].model), (Some("codex"), &None));
    assert!(specs.iter().all(|spec| spec.worktree.is_some() && spec.worktree == specs[0].worktree));
    let shares = |index: usize| specs[index].account() == team.agents["b"].spec.account();
    assert_eq!([0, 1, 2].map(shares), [true, false, false]);
    assert!(
        warnings(&format!("[roles.spare]\neffort = 'low'\n{CLAUDE}fallback = ['spare']")).contains("never takes over")
    );
}
