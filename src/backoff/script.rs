//! Backoffs written in Rhai.

use std::sync::LazyLock;

use rhai::packages::{self, Package};
use rhai::{AST, CallFnOptions, Dynamic, Engine, EvalAltResult, Scope};
use serde_json::Value;

use super::{Args, Backoff, BackoffBase, BackoffError};
use crate::text;

const MAX_OPERATIONS: u64 = 10_000;

/// A raw engine has no `import`, `print`, `sleep` or clock: only what is added here.
static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut engine = Engine::new_raw();
    packages::ArithmeticPackage::new().register_into_engine(&mut engine);
    packages::LogicPackage::new().register_into_engine(&mut engine);
    packages::BasicMathPackage::new().register_into_engine(&mut engine);
    packages::BasicIteratorPackage::new().register_into_engine(&mut engine);
    packages::BasicArrayPackage::new().register_into_engine(&mut engine);
    packages::BasicMapPackage::new().register_into_engine(&mut engine);
    packages::BasicStringPackage::new().register_into_engine(&mut engine);
    packages::MoreStringPackage::new().register_into_engine(&mut engine);
    engine
        .set_max_operations(MAX_OPERATIONS)
        .set_max_string_size(4096)
        .set_max_array_size(1024)
        .set_max_map_size(1024)
        .set_max_call_levels(24)
        .set_max_expr_depths(48, 48)
        .set_fail_on_invalid_map_property(true)
        .disable_symbol("eval");
    type This = BackoffBase;
    engine
        .register_type_with_name::<This>("this")
        .register_get("sleep", |this: &mut This| match this.sleeps() {
            [one] => Dynamic::from(*one),
            list => list.iter().copied().collect(),
        })
        .register_get("max_sleep", |this: &mut This| this.max_sleep().map_or(Dynamic::UNIT, Dynamic::from))
        .register_get("jrc", |this: &mut This| this.jrc())
        .register_get("args", |this: &mut This| map(this.args()))
        .register_get("outcome", |this: &mut This| this.outcome().to_string())
        .register_get("previous", |this: &mut This| this.previous())
        .register_get("elapsed", |this: &mut This| this.elapsed())
        .register_fn("min", |this: &mut This, secs: f64| this.min(secs))
        .register_fn("min", |this: &mut This, secs: i64| this.min(secs as f64))
        .register_fn("randomize", |this: &mut This, secs: f64| this.randomize(secs))
        .register_fn("randomize", |this: &mut This, secs: i64| this.randomize(secs as f64));
    engine
});

fn map(args: &Args) -> rhai::Map {
    args.iter().map(|(key, value)| (key.into(), dynamic(value))).collect()
}

fn dynamic(value: &Value) -> Dynamic {
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(n) => n.as_i64().map_or_else(|| n.as_f64().unwrap_or(f64::NAN).into(), Dynamic::from),
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(dynamic).collect(),
        Value::Object(fields) => map(fields).into(),
    }
}

pub struct Script {
    ast: AST,
    function: String,
}

impl Script {
    pub fn compile(source: &str, function: &str) -> Result<Self, String> {
        let ast = ENGINE.compile(source).map_err(|error| error.to_string())?;
        if !ast.iter_functions().any(|f| f.name == function && f.params.len() == 1) {
            let others = ast.iter_functions().filter(|f| f.params.len() == 1).map(|f| f.name);
            return Err(format!("it has no `fn {function}(n)`; {}", text::hint(function, others)));
        }
        // Statements outside any function run before each call, so if they fail, every call would.
        ENGINE.run_ast(&ast).map_err(|error| error.to_string())?;
        Ok(Self { ast, function: function.to_owned() })
    }
}

impl Backoff for Script {
    fn wait(&self, n: u32, this: &BackoffBase) -> Result<f64, BackoffError> {
        let mut this = Dynamic::from(this.clone());
        let options = CallFnOptions::new().bind_this_ptr(&mut this);
        let call = || {
            ENGINE.call_fn_with_options::<Dynamic>(
                options,
                &mut Scope::new(),
                &self.ast,
                &self.function,
                (i64::from(n),),
            )
        };
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).map_err(|_| "it panicked")?;
        let secs = result.map_err(|error| match error.unwrap_inner() {
            EvalAltResult::ErrorTooManyOperations(_) => format!("it ran past the limit of {MAX_OPERATIONS} operations"),
            inner => inner.to_string(),
        })?;
        let number = secs.as_float().or_else(|_| secs.as_int().map(|whole| whole as f64));
        Ok(number.map_err(|kind| format!("it returned {kind}, not a number of seconds"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Outcome;
    use crate::time::Span;

    fn call(body: &str) -> Result<f64, String> {
        let base = BackoffBase::new(Span::from_secs(2)).with_max_sleep(Span::from_secs(10)).with_jrc(0.5).with_failure(
            Outcome::Http(503),
            Span::from_secs(3),
            Span::from_secs(40),
            0.5,
        );
        Script::compile(&format!("fn F(n) {{ {body} }}"), "F")?.wait(4, &base).map_err(|e| e.to_string())
    }

    #[test]
    fn this_has_the_settings_and_the_failure() {
        assert_eq!(call("n * this.sleep + this.max_sleep + this.jrc"), Ok(18.5));
        assert_eq!(call("this.min(100) + this.randomize(4)"), Ok(13.0));
        assert_eq!(call(r#"if this.outcome == "http:503" { this.previous + this.elapsed } else { 0 }"#), Ok(43.0));
        assert_eq!(call("[1, 2, 3, 4, 5][n]"), Ok(5.0));
        assert_eq!(call("2.0 ** n + min(n, 1) + sqrt(4.0)"), Ok(19.0));
    }

    #[test]
    fn a_script_whose_top_level_fails_is_not_loaded() {
        assert!(Script::compile(r#"throw "oops"; fn F(n) { n }"#, "F").is_err_and(|error| error.contains("oops")));
    }

    #[test]
    fn a_script_reaches_nothing_and_is_bounded() {
        for (body, cause) in [
            ("loop {}", "operations"),
            ("F(n)", "overflow"),
            ("sleep(1); 1", "not found"),
            ("timestamp(); 1", "not found"),
            (r#"import "/etc/passwd" as p; 1"#, "import"),
            (r#"let s = "x"; loop { s += s }"#, "too large"),
            (r#""soon""#, "not a number"),
            ("this.args.missing", "missing"),
        ] {
            let error = call(body).unwrap_err();
            assert!(error.contains(cause), "{body}: {error}");
        }
    }
}
