//! Each question, and the rule that a yes writes.

use super::found::{Database, Found, Remote, Server};

pub struct Question {
    pub text: String,
    /// The keys of the `[[rule]]` table.
    rule: String,
    is_looser: bool,
}

impl Question {
    /// A project's files choose what is found, so nothing is allowed unless a person says so.
    pub fn default(&self) -> bool {
        !self.is_looser
    }

    /// After a no, the rule stays as a comment to come back to.
    pub fn passage(&self, is_yes: bool) -> String {
        let (answer, mark) = if is_yes { ("Yes", "") } else { ("No", "# ") };
        let lines = ["[[rule]]"].into_iter().chain(self.rule.lines());
        let table: String = lines.map(|line| format!("{mark}{}\n", line.trim())).collect();
        format!("\n# {} {answer}.\n{table}", self.text)
    }
}

pub fn about(found: &Found) -> Vec<Question> {
    let remotes = found.remotes.iter().filter_map(fetching);
    remotes.chain(found.servers.iter().map(tools)).chain(found.databases.iter().map(sql)).collect()
}

fn fetching(Remote { host, port }: &Remote) -> Option<Question> {
    let address = format!("{host}:{}", (*port)?);
    Some(Question {
        text: format!("May agents read from {host} unasked? Pushes and other changes still ask."),
        // The `http` entry has the host inspected, so that a request which changes anything asks.
        rule: format!(
            r#"name = "read-{address}"
            verdict = "allow"
            connect = ["{address}"]
            http = ["GET,HEAD {address}"]"#
        ),
        is_looser: true,
    })
}

fn tools(Server { name, .. }: &Server) -> Question {
    Question {
        text: format!("May the MCP server {name} make changes unasked? Risky calls still ask."),
        rule: format!(
            r#"name = "tools-{name}"
            tool = ["mcp:{name}/*"]
            ask_from = "high""#
        ),
        is_looser: true,
    }
}

fn sql(database: &Database) -> Question {
    let (Database { host, port, .. }, entry) = (database, database.entry());
    if host == "localhost" {
        return Question {
            text: format!("Is {entry} only for tests, so that agents may change its rows?"),
            rule: format!(
                r#"name = "test-{entry}"
                verdict = "allow"
                connect = ["{host}:{port}"]
                sql = ["rows {entry}"]"#
            ),
            is_looser: true,
        };
    }
    Question {
        text: format!("Does {entry} hold real data, which agents must never change?"),
        rule: format!(
            r#"name = "protect-{entry}"
            verdict = "never"
            reason = "this database holds real data"
            sql = ["rows,other {entry}"]"#
        ),
        is_looser: false,
    }
}
