//! Items, rules and expressions.

use super::lexer::too_large;
use super::parser::{Parsed, Parser};
use super::token::Kind;
use super::tree::{Expr, ExprKind, Name, Operator, PatternKind, Rule};
use crate::ir::{BinaryOp, Literal, Span, UnaryOp};

/// How tightly `<` and `instanceof` bind.
const COMPARISON: u8 = 4;

impl Parser<'_> {
    fn node(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: self.since(start) }
    }

    pub(super) fn items(&mut self) -> Parsed<Vec<Expr>> {
        self.separated(",", |p| if p.fixed(0) == "let" { p.nested(|p| p.local(Self::items)) } else { p.item() })
    }

    pub(super) fn item(&mut self) -> Parsed<Expr> {
        self.nested(|parser| match parser.fixed(0) {
            "let" => parser.local(|parser| Ok(vec![parser.item()?])),
            "for" => parser.comprehension(),
            "if" => parser.conditional(),
            "replace" | "replace-one" => parser.rule(None),
            sign @ ("nothing" | "...") => {
                let start = parser.span();
                parser.advance();
                let kind =
                    if sign == "..." { ExprKind::Spread(parser.expression()?.into()) } else { ExprKind::Nothing };
                Ok(parser.node(start, kind))
            }
            "" if parser.fixed(1) == "=" && matches!(parser.fixed(2), "replace" | "replace-one") => {
                let name = parser.name()?;
                parser.advance();
                parser.rule_names.push(name.text.clone());
                parser.rule(Some(name))
            }
            _ => parser.tuple(),
        })
    }

    /// The value of `let name = ...`; a rule takes the name.
    pub(super) fn value_named(&mut self, name: &Name) -> Parsed<Expr> {
        let mut value = self.item()?;
        if value.name_rule(name) {
            self.rule_names.push(name.text.clone());
        }
        Ok(value)
    }

    fn local(&mut self, body: impl FnOnce(&mut Self) -> Parsed<Vec<Expr>>) -> Parsed<Expr> {
        let start = self.span();
        self.advance();
        self.eat("rec");
        let pattern = self.pattern(false)?;
        let help = match self.fixed(0) {
            "(" => "functions are declared at the top of the program, before the solution",
            _ => "write `let name = value in ...`",
        };
        self.expect("=", help)?;
        let value = match &pattern.kind {
            PatternKind::Name(name, None) if name.text != "_" => self.value_named(name)?,
            _ => self.item()?,
        };
        self.expect("in", "a `let` goes on with `in`, and then what uses it")?;
        let body = body(self)?;
        Ok(self.node(start, ExprKind::Let(pattern, value.into(), body)))
    }

    fn comprehension(&mut self) -> Parsed<Expr> {
        let help = "write `for pattern in list yield item`, with an optional `if condition` before `yield`";
        let start = self.span();
        self.advance();
        let pattern = self.pattern(true)?;
        self.expect("in", help)?;
        let source = self.expression()?.into();
        let filter = if self.eat("if") { Some(self.expression()?.into()) } else { None };
        self.expect("yield", help)?;
        let body = self.item()?.into();
        Ok(self.node(start, ExprKind::For { pattern, source, filter, body }))
    }

    fn conditional(&mut self) -> Parsed<Expr> {
        let start = self.span();
        self.advance();
        let condition = self.expression()?;
        self.expect("then", "write `if c then a else b`; a rule's condition follows its products with no comma")?;
        let then = self.item()?;
        self.expect("else", "every `then` needs an `else`, if only `else nothing`; put several items in parentheses")?;
        let otherwise = self.item()?;
        Ok(self.node(start, ExprKind::If(Box::new([condition, then, otherwise]))))
    }

    fn rule(&mut self, name: Option<Name>) -> Parsed<Expr> {
        let start = self.span();
        let one_shot = self.fixed(0) == "replace-one";
        self.advance();
        let index = self.rules;
        self.rules += 1;
        let reactants = self.reactants()?;
        self.expect("by", "a rule is `replace REACTANTS by PRODUCTS if CONDITION`, with commas between reactants")?;
        let products = self.items()?;
        let condition = if self.eat("if") { Some(self.expression()?) } else { None };
        match self.fixed(0) {
            "then" => {
                let help = "this `if` starts the rule's condition; put a comma before it to make it a product";
                return Err(self.expected("the end of the rule").help(help));
            }
            ":" => {
                let help = "`:` binds looser than any operator, so put a tuple in parentheses: `x == (A:1)`";
                return Err(self.expected("the end of the rule").help(help));
            }
            _ => {}
        }
        Ok(self.node(start, ExprKind::Rule(Box::new(Rule { index, name, one_shot, reactants, products, condition }))))
    }

    fn tuple(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let mut fields = self.separated(":", Self::expression)?;
        Ok(if fields.len() == 1 { fields.remove(0) } else { self.node(start, ExprKind::Tuple(fields)) })
    }

    fn expression(&mut self) -> Parsed<Expr> {
        self.operators(0)
    }

    /// The binary operator under the cursor, and how tightly it binds.
    fn operator(&self) -> Option<(Operator, u8)> {
        let (op, level) = match self.fixed(0) {
            "||" => return Some((Operator::Or, 1)),
            "&&" => return Some((Operator::And, 2)),
            "==" | "=" => (BinaryOp::Equal, 3),
            "!=" => (BinaryOp::NotEqual, 3),
            "<" => (BinaryOp::Less, COMPARISON),
            "<=" => (BinaryOp::LessOrEqual, COMPARISON),
            ">" if self.peek(1).starts_operand() => (BinaryOp::Greater, COMPARISON),
            ">=" => (BinaryOp::GreaterOrEqual, COMPARISON),
            ".." => (BinaryOp::Range, 5),
            "+" => (BinaryOp::Add, 6),
            "-" => (BinaryOp::Subtract, 6),
            "@" => (BinaryOp::Concat, 6),
            "*" => (BinaryOp::Multiply, 7),
            "/" => (BinaryOp::Divide, 7),
            "%" => (BinaryOp::Remainder, 7),
            "mod" => (BinaryOp::Modulo, 7),
            _ => return None,
        };
        Some((Operator::Strict(op), level))
    }

    /// An expression of the operators that bind tighter than `loosest`.
    fn operators(&mut self, loosest: u8) -> Parsed<Expr> {
        self.chain(|parser| {
            let start = parser.span();
            let mut left = parser.prefixed()?;
            loop {
                let kind = match parser.operator() {
                    Some((op, level)) if level > loosest => {
                        parser.sink()?;
                        parser.advance();
                        ExprKind::Binary(op, left.into(), parser.nested(|parser| parser.operators(level))?.into())
                    }
                    None if COMPARISON > loosest && parser.eat("instanceof") => {
                        parser.sink()?;
                        ExprKind::InstanceOf(left.into(), parser.name()?)
                    }
                    _ => return Ok(left),
                };
                left = parser.node(start, kind);
            }
        })
    }

    fn prefixed(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let signed_number =
            matches!(self.peek(1), Kind::Int(_) | Kind::Float(_)) && !matches!(self.fixed(2), "." | "[");
        let kind = match self.fixed(0) {
            "-" if signed_number => return self.primary(),
            sign @ ("-" | "!") => {
                self.advance();
                let op = if sign == "-" { UnaryOp::Negate } else { UnaryOp::Not };
                ExprKind::Unary(op, self.nested(Self::prefixed)?.into())
            }
            "(" if self.at_cast() => {
                self.advance();
                let ty = self.name()?;
                self.advance();
                ExprKind::Convert(ty, vec![self.nested(Self::prefixed)?])
            }
            _ => return self.postfixed(),
        };
        Ok(self.node(start, kind))
    }

    fn at_cast(&self) -> bool {
        let (Some(name), ")") = (self.word(1), self.fixed(2)) else { return false };
        match self.fixed(3) {
            "-" => {
                matches!(name, "int" | "long" | "float" | "double" | "Int" | "Integer" | "Long" | "Float" | "Double")
            }
            "[" => false,
            _ => self.peek(3).starts_operand(),
        }
    }

    fn postfixed(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let mut operand = self.primary()?;
        while let sign @ ("[" | ".") = self.fixed(0) {
            self.sink()?;
            let open = self.span();
            self.advance();
            let kind = if sign == "[" {
                let index = self.item()?;
                self.close("]", open)?;
                ExprKind::Binary(Operator::Strict(BinaryOp::Index), operand.into(), index.into())
            } else if self.fixed(1) == "(" {
                // The keyword `replace` may name a method.
                let name = if self.eat("replace") {
                    Name { text: "replace".into(), span: self.since(open) }
                } else {
                    self.name()?
                };
                ExprKind::Method(name, std::iter::once(operand).chain(self.arguments()?).collect())
            } else {
                ExprKind::Field(operand.into(), self.name()?)
            };
            operand = self.node(start, kind);
        }
        Ok(operand)
    }

    fn arguments(&mut self) -> Parsed<Vec<Expr>> {
        self.bracketed(")", |parser| parser.separated(",", Self::item))
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let kind = match self.fixed(0) {
            "<" | "⟨" => ExprKind::Solution(self.bracketed(">", Self::items)?),
            "{" => ExprKind::Map(self.bracketed("}", Self::items)?),
            "[" => ExprKind::List(self.bracketed("]", Self::items)?),
            "(" => {
                self.advance();
                let items = self.items()?;
                self.close(")", start)?;
                ExprKind::Parenthesised(items)
            }
            "new" => {
                self.advance();
                let class = self.name()?;
                if self.fixed(0) != "(" {
                    return Err(crate::lower::java_class(&class));
                }
                ExprKind::Convert(class, self.arguments()?)
            }
            _ if self.word(0).is_some() => {
                let name = self.name()?;
                if self.fixed(0) == "(" { ExprKind::Call(name, self.arguments()?) } else { ExprKind::Name(name.text) }
            }
            sign => match self.literal()? {
                Some(value) => ExprKind::Literal(value),
                None => {
                    return Err(self.expected("a value").help(match sign {
                        "if" | "let" | "replace" | "replace-one" => {
                            "inside an expression or a tuple, put it in parentheses"
                        }
                        "?" => "only a pattern has the `?`; among the products, write the rest's name alone",
                        "in" => "put a value here; a rule with no products is written `by nothing`",
                        _ => "put a value here, or remove the comma or operator before it",
                    }));
                }
            },
        };
        Ok(self.node(start, kind))
    }

    /// Reads a string, a Bool or a number with its sign, if one is under the cursor.
    pub(super) fn literal(&mut self) -> Parsed<Option<Literal>> {
        let negative = self.eat("-");
        let value = match self.peek(0) {
            Kind::Int(magnitude) => {
                let number = if negative { -i128::from(*magnitude) } else { i128::from(*magnitude) };
                Literal::Int(number.try_into().map_err(|_| too_large(self.span()))?)
            }
            Kind::Float(number) => Literal::Float(if negative { -number } else { *number }),
            _ if negative => return Err(self.expected("a number")),
            Kind::Str(text) => Literal::String(text.as_str().into()),
            Kind::Fixed(word @ ("true" | "false")) => Literal::Bool(*word == "true"),
            _ => return Ok(None),
        };
        self.advance();
        Ok(Some(value))
    }
}
