//! In `qty <> 0 and 10 / qty > 1`, a term fails only on a row that no other term decides.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{merge_schema, split_binary};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Join, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use fanfold::arrow::array::{Array, AsArray, BooleanArray};
use fanfold::arrow::compute::{and_kleene, cast, or_kleene};
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};

use crate::query::{exchanged_name, with_columns};

/// For an optimized plan, whose conditions nothing splits or moves any more.
pub(crate) fn in_plan(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|mut node| {
        // DataFusion would take one side's arithmetic out of a join's `case`, and compute it for every row.
        if let LogicalPlan::Join(Join { filter: Some(on), .. }) = &mut node
            && on.exists(|part| Ok(matches!(part, Expr::Case(_))))?
        {
            *on = std::mem::take(on).and(lit(true));
        }
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let filters = matches!(node, LogicalPlan::Filter(_));
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(in_expr(expr, filters, &schema, state)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(guarded?.data)
}

/// Where the expression `filters` rows, a null decides as a false does.
pub(crate) fn in_expr(expr: Expr, filters: bool, schema: &DFSchema, state: &SessionState) -> Result<Transformed<Expr>> {
    let op = match &expr {
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => binary.op,
        _ => return expr.map_children(|child| in_expr(child, false, schema, state)),
    };
    let can_fail = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
            other => matches!(other, Expr::Cast(_) | Expr::ScalarFunction(_)),
        })
    };
    if !expr.exists(can_fail)? {
        return Ok(Transformed::no(expr));
    }
    let terms = split_binary(&expr, op).into_iter().map(|term| Ok(in_expr(term.clone(), false, schema, state)?.data));
    // A term that cannot be compiled by itself, such as one inside a lambda, stays unguarded.
    Ok(match Guarded::call(terms.collect::<Result<_>>()?, op, filters, schema, state) {
        Ok(guarded) => Transformed::yes(guarded),
        Err(_) => Transformed::no(expr),
    })
}

/// Its arguments are the columns and subqueries that the terms read.
#[derive(Debug)]
struct Guarded {
    written: (Vec<Expr>, Operator, bool),
    terms: Vec<Arc<dyn PhysicalExpr>>,
    arguments: SchemaRef,
    is_nullable: bool,
    signature: Signature,
}

impl Guarded {
    fn call(terms: Vec<Expr>, op: Operator, filters: bool, schema: &DFSchema, state: &SessionState) -> Result<Expr> {
        let is_nullable = terms.iter().any(|term| term.nullable(schema).unwrap_or(true));
        let volatility = if terms.iter().any(Expr::is_volatile) { Volatility::Volatile } else { Volatility::Immutable };
        let mut arguments = Vec::new();
        let mut as_argument = |part: Expr| {
            if !matches!(part, Expr::Column(_) | Expr::ScalarSubquery(_)) {
                return Ok(Transformed::no(part));
            }
            let at = arguments.iter().position(|known| *known == part).unwrap_or(arguments.len());
            arguments.extend((at == arguments.len()).then_some(part));
            Ok(Transformed::new(Expr::Column(Column::from_name(exchanged_name(at))), true, TreeNodeRecursion::Jump))
        };
        let terms = terms
            .into_iter()
            .map(|term| Ok(term.transform_down(&mut as_argument)?.data))
            .collect::<Result<Vec<_>>>()?;
        let field = |(at, argument): (usize, &Expr)| {
            Ok(argument.to_field(schema)?.1.as_ref().clone().with_name(exchanged_name(at)).with_nullable(true))
        };
        let given =
            DFSchema::try_from(Schema::new(arguments.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?))?;
        let compile =
            |term| create_physical_expr(term, &given, state.execution_props(), &PhysicalPlanningContext::default());
        let guarded = Self {
            terms: terms.iter().map(compile).collect::<Result<_>>()?,
            written: (terms, op, filters),
            arguments: given.inner().clone(),
            is_nullable,
            signature: if arguments.is_empty() {
                Signature::nullary(volatility)
            } else {
                Signature::any(arguments.len(), volatility)
            },
        };
        Ok(ScalarUDF::new_from_impl(guarded).call(arguments))
    }

    /// The rows whose value a further term can still change.
    fn open_rows(&self, so_far: &BooleanArray) -> BooleanArray {
        let (_, op, filters) = self.written;
        let neutral = if op == Operator::And { so_far.values().clone() } else { !so_far.values() };
        let open = match so_far.nulls() {
            Some(known) if filters && op == Operator::And => &neutral & known.inner(),
            Some(known) => &neutral | &!known.inner(),
            None => neutral,
        };
        BooleanArray::new(open, None)
    }
}

impl PartialEq for Guarded {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written && self.arguments == other.arguments
    }
}

impl Eq for Guarded {}

impl Hash for Guarded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.written.hash(state);
    }
}

impl ScalarUDFImpl for Guarded {
    fn name(&self) -> &str {
        "guarded"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), DataType::Boolean, self.is_nullable)))
    }

    /// A term runs on all rows, which is fastest, unless few are open or it has failed there.
    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (rows, is_and) = (args.number_rows, self.written.1 == Operator::And);
        let columns = args.args.into_iter().map(|argument| argument.into_array(rows)).collect::<Result<_>>()?;
        let batch = with_columns(&self.arguments, columns, rows)?;
        let mut so_far = BooleanArray::from(vec![is_and; rows]);
        let (mut waiting, mut has_failed) = (Vec::from_iter(&self.terms), false);
        while !waiting.is_empty() {
            let (before, mut failure) = (waiting.len(), None);
            for term in std::mem::take(&mut waiting) {
                let open = self.open_rows(&so_far);
                let values = match has_failed || open.true_count() < rows / 5 {
                    _ if open.true_count() == 0 && rows > 0 => continue,
                    true => term.evaluate_selection(&batch, &open),
                    false => term.evaluate(&batch),
                };
                match values.and_then(|values| Ok(cast(&values.into_array(rows)?, &DataType::Boolean)?)) {
                    Ok(values) if is_and => so_far = and_kleene(&so_far, values.as_boolean())?,
                    Ok(values) => so_far = or_kleene(&so_far, values.as_boolean())?,
                    Err(error) => {
                        failure.get_or_insert(error);
                        waiting.push(term);
                    }
                }
            }
            if let Some(error) = failure.filter(|_| has_failed && waiting.len() == before) {
                return Err(error);
            }
            has_failed = true;
        }
        Ok(ColumnarValue::Array(Arc::new(so_far)))
    }
}
