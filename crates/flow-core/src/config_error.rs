use std::borrow::Cow;
use std::fmt;

/// A builder was given an option that cannot work. The message says what is allowed.
///
/// ```
/// use flow_core::ConfigError;
///
/// fn report(error: &ConfigError) {
///     eprintln!("check the setting for {}: {error}", error.option());
/// }
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigError {
    option: &'static str,
    problem: Cow<'static, str>,
}

impl ConfigError {
    /// `problem` continues a sentence that starts with the option: "must be at least 1".
    #[doc(hidden)]
    pub fn new(option: &'static str, problem: impl Into<Cow<'static, str>>) -> Self {
        Self { option, problem: problem.into() }
    }

    /// The name of the builder method at fault, such as `"limit"`.
    pub fn option(&self) -> &'static str {
        self.option
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.option, self.problem)
    }
}

// `unwrap` and `main` print this form, so it is the sentence too.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConfigError({self})")
    }
}

impl std::error::Error for ConfigError {}
