//! Bounds the parser's work. It tries one reading after another, and nesting multiplies
//! that. Only a dialect can stop it, so this one counts and passes all else on.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{Expr, Statement};
use sqlparser::dialect::{BindPlaceholderStyle, Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};

type Parsed<T> = Option<Result<T, ParserError>>;

#[derive(Debug)]
pub struct Metered {
    pub inner: &'static dyn Dialect,
    /// How many more expressions the parser may begin.
    pub steps: Cell<usize>,
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> $result {
            self.inner.$name($($argument),*)
        })*
    };
    ($($name:ident)*) => {
        forward! { $($name() -> bool;)* }
    };
}

impl Dialect for Metered {
    fn parse_prefix(&self, parser: &mut Parser) -> Parsed<Expr> {
        self.steps.set(self.steps.get().saturating_sub(1));
        match self.steps.get() {
            // After this error it tries no other reading.
            0 => Some(Err(ParserError::RecursionLimitExceeded)),
            _ => self.inner.parse_prefix(parser),
        }
    }

    // Each method that the dialect of PostgreSQL or of MySQL overrides.
    forward! {
        dialect() -> TypeId;
        get_next_precedence(parser: &Parser) -> Parsed<u8>;
        identifier_quote_style(name: &str) -> Option<char>;
        is_custom_operator_part(c: char) -> bool;
        is_custom_type_typed_string(first: Keyword, qualified: bool) -> bool;
        is_delimited_identifier_start(c: char) -> bool;
        is_identifier_part(c: char) -> bool;
        is_identifier_start(c: char) -> bool;
        is_interval_qualifier(word: Keyword) -> bool;
        is_reserved_for_identifier(word: Keyword) -> bool;
        is_table_alias(word: &Keyword, parser: &mut Parser) -> bool;
        is_table_factor_alias(explicit: bool, word: &Keyword, parser: &mut Parser) -> bool;
        ordered_bind_placeholder_style() -> Option<BindPlaceholderStyle>;
        parse_infix(parser: &mut Parser, left: &Expr, precedence: u8) -> Parsed<Expr>;
        parse_statement(parser: &mut Parser) -> Parsed<Statement>;
        prec_value(precedence: Precedence) -> u8;
        supports_string_literal_column_alias(explicit: bool) -> bool;
        supports_string_literal_table_alias(explicit: bool) -> bool;
    }
    forward! {
        allow_extract_custom allow_extract_single_quotes ignores_wildcard_escapes
        require_interval_qualifier requires_single_line_comment_whitespace
        supports_add_column_if_not_exists supports_aliased_function_args
        supports_alter_column_position supports_alter_column_type_using
        supports_alter_user_as_alter_role supports_array_typedef_with_brackets
        supports_attach_partition_of supports_binary_kw_as_cast supports_bitwise_shift_operators
        supports_column_generic_options supports_comma_separated_set_assignments
        supports_comma_separated_trim supports_comment_on supports_comment_optimizer_hint
        supports_comparison_in_between_low_bound supports_constraint_keyword_without_name
        supports_copy_from_stdin_data supports_create_group supports_create_index_with_clause
        supports_create_role_if_not_exists supports_create_table_like_parenthesized
        supports_create_table_select supports_cross_join_constraint supports_cte_materialization
        supports_data_type_signed_suffix supports_data_type_zerofill_suffix
        supports_detach_partition_of supports_double_ampersand_operator supports_drop_group
        supports_empty_projections supports_exclude_constraint
        supports_explain_with_utility_options supports_factorial_operator
        supports_filter_during_aggregation supports_geometric_types supports_group_by_expr
        supports_group_by_with_modifier supports_hash_comment supports_insert_set
        supports_insert_table_alias supports_interval_options supports_key_column_option
        supports_left_associative_joins_without_parens supports_limit_comma supports_listen_notify
        supports_literal_prefix_in_qualified_name supports_load_extension supports_match_against
        supports_multiline_comment_hints supports_named_fn_args_with_assignment_operator
        supports_named_fn_args_with_colon_operator supports_named_fn_args_with_expr_name
        supports_nested_comments supports_non_decimal_integer_literals supports_notnull_operator
        supports_numeric_literal_underscores supports_numeric_prefix
        supports_order_by_using_operator supports_select_modifiers
        supports_select_wildcard_with_alias supports_set_names supports_singular_value_keyword
        supports_sql_option_without_value supports_string_escape_constant
        supports_string_literal_backslash_escape supports_string_literal_concatenation
        supports_table_hints supports_table_inheritance_markers supports_table_partitions
        supports_tilde_like_match_operator supports_unicode_string_literal supports_update_order_by
        supports_user_host_grantee supports_xml_expressions
    }
}
