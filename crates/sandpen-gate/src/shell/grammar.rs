//! Has brush-parser parse the tokens, and keeps from its tree what the gate needs.

use std::rc::Rc;

use brush_parser::{ParserOptions, SourceSpan, ast};

use super::{Command, Part, Pipeline, Redirect, Script, Stage, Word, bare};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token {
    Keyword(&'static str),
    Operator(&'static str),
    /// An index into the words.
    Word(usize),
}

/// `None` on a syntax error, and then `words` is untouched.
pub(super) fn tree(tokens: &[Token], words: &mut [Word]) -> Option<Script> {
    let span = SourceSpan::default();
    let tokens: Vec<_> = tokens
        .iter()
        .map(|token| match *token {
            Token::Keyword(text) => brush_parser::Token::Word(text.into(), span.clone()),
            Token::Operator(text) => brush_parser::Token::Operator(text.into(), span.clone()),
            Token::Word(index) => brush_parser::Token::Word(format!("@{index}"), span.clone()),
        })
        .collect();
    let program = brush_parser::parse_tokens(&tokens, &ParserOptions::default()).ok()?;
    Some(Words(words).script(&program.complete_commands))
}

/// The commands of a script that the grammar rejects: pipes and redirections are kept, all other structure is lost.
pub(super) fn flat(tokens: &[Token], words: &mut [Word]) -> Script {
    let separates = |token: &Token| !matches!(token, Token::Word(_) | Token::Operator("|" | "<" | ">" | ">&" | "<<<"));
    let mut stage = |tokens: &[Token]| {
        let (mut arguments, mut redirects, mut redirect) = (Vec::new(), Vec::new(), None);
        for token in tokens {
            match *token {
                Token::Word(index) => match (redirect.take(), std::mem::take(&mut words[index])) {
                    (Some(kind), word) => redirects.push((kind, word)),
                    (None, word) => arguments.push(word),
                },
                Token::Operator("<") => redirect = Some(Redirect::Read),
                Token::Operator("<<<") => redirect = Some(Redirect::Text),
                _ => redirect = Some(Redirect::Write),
            }
        }
        Stage { command: Command::Simple(arguments), redirects }
    };
    tokens
        .split(separates)
        .filter(|tokens| !tokens.is_empty())
        .map(|tokens| tokens.split(|token| *token == Token::Operator("|")).map(&mut stage).collect())
        .map(|stages| Pipeline { stages, background: false })
        .collect()
}

struct Words<'a>(&'a mut [Word]);

impl Words<'_> {
    fn take(&mut self, stand_in: &str) -> Word {
        let index = stand_in.strip_prefix('@').and_then(|digits| digits.parse::<usize>().ok());
        index.and_then(|index| self.0.get_mut(index)).map(std::mem::take).unwrap_or_default()
    }

    fn script<'t>(&mut self, lists: impl IntoIterator<Item = &'t ast::CompoundList>) -> Script {
        let mut script = Script::new();
        for ast::CompoundListItem(chain, separator) in lists.into_iter().flat_map(|list| &list.0) {
            let background = matches!(separator, ast::SeparatorOperator::Async);
            let later = chain.additional.iter().map(|(ast::AndOr::And(next) | ast::AndOr::Or(next))| next);
            for pipeline in std::iter::once(&chain.first).chain(later) {
                let stages = pipeline.seq.iter().map(|command| self.stage(command)).collect();
                script.push(Pipeline { stages, background });
            }
        }
        script
    }

    fn stage(&mut self, command: &ast::Command) -> Stage {
        let command = match command {
            ast::Command::Simple(simple) => return self.simple(simple),
            ast::Command::Compound(compound, redirects) => return self.compound(compound, redirects.as_ref()),
            ast::Command::Function(function) => Command::Function {
                name: self.take(&function.fname.value),
                body: Rc::new(self.compound(&function.body.0, function.body.1.as_ref())),
            },
            // `[[` reaches the grammar as a simple command.
            ast::Command::ExtendedTest(..) => Command::Group(Script::new()),
        };
        Stage { command, redirects: Vec::new() }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) -> Stage {
        let mut words: Vec<_> = simple.word_or_name.iter().map(|word| self.take(&word.value)).collect();
        let mut redirects = Vec::new();
        for item in simple.prefix.iter().flat_map(|p| &p.0).chain(simple.suffix.iter().flat_map(|s| &s.0)) {
            match item {
                ast::CommandPrefixOrSuffixItem::IoRedirect(redirect) => redirects.extend(self.redirect(redirect)),
                ast::CommandPrefixOrSuffixItem::Word(word)
                | ast::CommandPrefixOrSuffixItem::AssignmentWord(_, word) => {
                    words.push(self.take(&word.value));
                }
                ast::CommandPrefixOrSuffixItem::ProcessSubstitution(_, subshell) => {
                    words.push(vec![Part::ReadFrom(self.script([&subshell.list]))]);
                }
            }
        }
        Stage { command: Command::Simple(words), redirects }
    }

    fn compound(&mut self, compound: &ast::CompoundCommand, redirects: Option<&ast::RedirectList>) -> Stage {
        use ast::CompoundCommand as Ast;
        let command = match compound {
            Ast::BraceGroup(group) => Command::Group(self.script([&group.list])),
            Ast::Subshell(subshell) => Command::Subshell(self.script([&subshell.list])),
            Ast::WhileClause(clause) | Ast::UntilClause(clause) => {
                Command::While(self.script([&clause.0, &clause.1.list]))
            }
            Ast::IfClause(clause) => {
                let elses = clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                Command::Group(self.script([&clause.condition, &clause.then].into_iter().chain(elses)))
            }
            Ast::ForClause(clause) => Command::For {
                variable: self.take(&clause.variable_name),
                values: clause.values.iter().flatten().map(|word| self.take(&word.value)).collect(),
                body: self.script([&clause.body.list]),
            },
            Ast::CaseClause(clause) => self.case(clause),
            // These reach the grammar as simple commands and plain loops.
            Ast::Arithmetic(_) | Ast::ArithmeticForClause(_) | Ast::Coprocess(_) => Command::Group(Script::new()),
        };
        let redirects = redirects.iter().flat_map(|list| &list.0).filter_map(|each| self.redirect(each)).collect();
        Stage { command, redirects }
    }

    /// The subject and the patterns may hold substitutions, so they become the arguments of a `:` command.
    fn case(&mut self, clause: &ast::CaseClauseCommand) -> Command {
        let mut words = vec![vec![Part::Bare(":".into())], self.take(&clause.value.value)];
        words.extend(clause.cases.iter().flat_map(|item| &item.patterns).map(|word| self.take(&word.value)));
        let stages = vec![Stage { command: Command::Simple(words), redirects: Vec::new() }];
        let mut script = vec![Pipeline { stages, background: false }];
        script.extend(self.script(clause.cases.iter().filter_map(|item| item.cmd.as_ref())));
        Command::Group(script)
    }

    fn redirect(&mut self, redirect: &ast::IoRedirect) -> Option<(Redirect, Word)> {
        use ast::{IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect as Ast};
        match redirect {
            Ast::HereString(_, word) => Some((Redirect::Text, self.take(&word.value))),
            Ast::File(_, Kind::Read, Target::Filename(word)) => Some((Redirect::Read, self.take(&word.value))),
            Ast::File(_, _, Target::Filename(word)) => Some((Redirect::Write, self.take(&word.value))),
            Ast::File(_, _, Target::Duplicate(word)) => {
                let word = self.take(&word.value);
                let is_descriptor = bare(&word).is_some_and(|text| text == "-" || text.parse::<u32>().is_ok());
                (!is_descriptor).then_some((Redirect::Write, word))
            }
            Ast::File(_, _, Target::ProcessSubstitution(_, subshell)) => {
                Some((Redirect::Read, vec![Part::ReadFrom(self.script([&subshell.list]))]))
            }
            // The tokens spell these as the forms above.
            Ast::File(_, _, Target::Fd(_)) | Ast::HereDocument(..) | Ast::OutputAndError(..) => None,
        }
    }
}
