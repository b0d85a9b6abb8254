//! PostgreSQL's functions that DataFusion lacks, or for which it gives another answer.

mod arguments;
pub(crate) mod arrays;
pub(crate) mod casts;
mod json;
mod kinds;
pub(crate) mod numbers;
mod text;
pub(crate) mod time;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::common::{ScalarValue, internal_datafusion_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use fanfold::arrow::array::ArrayRef;
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, Field, FieldRef};
use fanfold::schema::type_name;

use self::arguments::Arguments;
use self::kinds::Kind;
pub(crate) use self::kinds::is_json;

/// One way to call a function. The first form of a name that takes the arguments is used.
struct Form {
    name: &'static str,
    takes: &'static [Kind],
    gives: Kind,
    run: fn(&Arguments) -> Result<ArrayRef>,
}

const fn form(
    name: &'static str,
    takes: &'static [Kind],
    gives: Kind,
    run: fn(&Arguments) -> Result<ArrayRef>,
) -> Form {
    Form { name, takes, gives, run }
}

const FORMS: [&[Form]; 9] = [
    arrays::FORMS,
    json::FORMS,
    numbers::FORMS,
    text::FORMS,
    time::calendar::FORMS,
    time::intervals::FORMS,
    time::parts::FORMS,
    time::patterns::FORMS,
    time::zones::FORMS,
];

static FUNCTIONS: LazyLock<HashMap<&str, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let function = |name| Arc::new(ScalarUDF::new_from_impl(Function::new(name)));
    FORMS.into_iter().flatten().map(|form| (form.name, function(form.name))).collect()
});

pub(crate) fn all() -> impl Iterator<Item = &'static Arc<ScalarUDF>> {
    FUNCTIONS.values()
}

pub(crate) fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    Ok(FUNCTIONS.get(name).ok_or_else(|| internal_datafusion_err!("there is no function {name}"))?.call(arguments))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: &'static str,
    signature: Signature,
}

impl Function {
    fn new(name: &'static str) -> Self {
        Self { name, signature: Signature::variadic_any(Volatility::Immutable) }
    }

    fn form(&self, types: &[&DataType]) -> Result<(&'static Form, Vec<Kind>)> {
        let mut forms = FORMS.into_iter().flatten().filter(|form| form.name == self.name);
        forms.find_map(|form| Some((form, Kind::matching(form.takes, types)?))).ok_or_else(|| {
            let types = Vec::from_iter(types.iter().map(|data_type| type_name(data_type)));
            plan_datafusion_err!("{} does not take ({})", self.name, types.join(", "))
        })
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.form(&Vec::from_iter(types))?.0.gives.data_type(types.last()))
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types = Vec::from_iter(args.arg_fields.iter().map(|field| field.data_type()));
        let gives = self.form(&types)?.0.gives;
        let is_nullable = !time::keeps_not_null(self.name) || args.arg_fields.iter().any(|field| field.is_nullable());
        let field = Field::new(self.name, gives.data_type(types.last().copied()), is_nullable);
        Ok(Arc::new(field.with_metadata(gives.metadata())))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let types = Vec::from_iter(args.args.iter().map(ColumnarValue::data_type));
        let (form, kinds) = self.form(&Vec::from_iter(&types))?;
        let values = cast(&(form.run)(&Arguments::new(&args, &kinds)?)?, args.return_type())?;
        Ok(match args.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            false => ColumnarValue::Array(values),
        })
    }
}
