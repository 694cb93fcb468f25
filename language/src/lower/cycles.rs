//! Constants that depend on themselves, directly or through functions.

use crate::diagnostic::Diagnostic;
use crate::syntax::tree::{Declaration, Declared};
use crate::with_stack;

/// One error for each group of declarations that need one another and hold a constant.
pub(super) fn find(declarations: &[Declaration], uses: &[Vec<usize>]) -> Vec<Diagnostic> {
    let mut search = Components { uses, lowest: vec![None; uses.len()], open: Vec::new(), cycles: Vec::new() };
    (0..uses.len()).for_each(|node| _ = search.visit(node));
    let describe = |mut cycle: Vec<usize>| {
        cycle.sort_unstable();
        let constant = *cycle.iter().find(|node| !matches!(declarations[**node].kind, Declared::Function(..)))?;
        let name = &declarations[constant].name;
        let error = Diagnostic::error(name.span, format!("the constant `{}` depends on itself", name.text));
        let others = cycle.iter().filter(|node| **node != constant).take(5);
        let error = others.fold(error, |error, node| error.also(declarations[*node].name.span, "through this"));
        Some(error.help("only functions and rules may refer to themselves"))
    };
    search.cycles.into_iter().filter_map(describe).collect()
}

/// Tarjan's search for strongly connected components.
struct Components<'a> {
    uses: &'a [Vec<usize>],
    /// The lowest place in `open` that each visited node reaches; `usize::MAX` once its component is closed.
    lowest: Vec<Option<usize>>,
    open: Vec<usize>,
    cycles: Vec<Vec<usize>>,
}

impl Components<'_> {
    fn visit(&mut self, node: usize) -> usize {
        if let Some(lowest) = self.lowest[node] {
            return lowest;
        }
        let (place, uses) = (self.open.len(), &self.uses[node]);
        self.open.push(node);
        self.lowest[node] = Some(place);
        let lowest = uses.iter().fold(place, |lowest, used| lowest.min(with_stack(|| self.visit(*used))));
        self.lowest[node] = Some(lowest);
        if lowest < place {
            return lowest;
        }
        let component = self.open.split_off(place);
        component.iter().for_each(|member| self.lowest[*member] = Some(usize::MAX));
        if component.len() > 1 || uses.contains(&node) {
            self.cycles.push(component);
        }
        usize::MAX
    }
}
