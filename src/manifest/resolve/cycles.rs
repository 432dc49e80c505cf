//! Finds cycles among agents, roles or tasks that name each other.

/// Up to ten cycles in the graph in which node `n` points at the nodes `edges[n]`. Each ends with its first node again.
/// The search keeps its own stack, since a chain of tasks can be thousands long.
pub fn cycles(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        New,
        OnPath,
        Done,
    }
    let (mut visits, mut cycles) = (vec![Visit::New; edges.len()], Vec::new());
    for first in 0..edges.len() {
        // Each entry is a node, and how many of its edges have been followed.
        let mut path = if visits[first] == Visit::New { vec![(first, 0)] } else { Vec::new() };
        while let Some((at, followed)) = path.last_mut() {
            let next = edges[*at].get(*followed).copied();
            visits[*at] = if next.is_some() { Visit::OnPath } else { Visit::Done };
            *followed += 1;
            match next {
                None => _ = path.pop(),
                Some(next) if visits[next] == Visit::New => path.push((next, 0)),
                Some(next) if visits[next] == Visit::OnPath && cycles.len() < 10 => {
                    cycles
                        .push(path.iter().map(|step| step.0).skip_while(|&step| step != next).chain([next]).collect());
                }
                Some(_) => {}
            }
        }
    }
    cycles
}
