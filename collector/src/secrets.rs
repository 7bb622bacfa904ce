//! Removes what looks like a secret from a command line before it is stored. It errs on the side of removing.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

const REMOVED: &str = "<redacted>";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns of this file are valid")
}

/// A name and its value inside one argument: `--key=v`, `KEY=v`, `"key": "v"`, or `--key v` in a shell's script.
static NAMED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^(\\?["']?\s*[=:]\s*|\s+)((?i:bearer|basic|token|digest|api-?key|negotiate)\s+)?(\[[^\]]*\]|\\?"[^"]*"|'[^']*'|[^\s"'&;]+)"#,
    )
});
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\w.-]+"));
static URL_CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| pattern(r"://[^/\s]+@"));
/// Tokens that are known by their form: Hugging Face, OpenAI and its like, GitHub, GitLab, Slack, AWS, NGC, Google, JWT.
static KNOWN_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b((hf_|gh[pousr]_)[A-Za-z0-9]{16,}|(sk-|github_pat_|glpat-|xox[abprs]-|nvapi-|AIza)[\w-]{16,}|(AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]+|(?i:bearer)\s+[\w.~+/=-]+)",
    )
});

pub fn without_secrets(command: &[String]) -> Vec<String> {
    let mut after_secret_flag = 0;
    let clean = |argument: &String| {
        // Some flags take several keys, so every value up to the next flag goes; the first may itself start with a dash.
        let is_value = after_secret_flag > 0 && !argument.starts_with(if after_secret_flag == 1 { "--" } else { "-" });
        let is_secret_flag = argument.starts_with('-') && !argument.contains(['=', ' ']) && names_secret(argument);
        after_secret_flag = if is_value { 2 } else { u8::from(is_secret_flag) };
        if is_value { REMOVED.to_owned() } else { clean_text(argument) }
    };
    command.iter().map(clean).collect()
}

fn clean_text(text: &str) -> String {
    let (mut clean, mut copied) = (String::new(), 0);
    for name in NAME.find_iter(text).filter(|name| names_secret(name.as_str())) {
        let Some(found) = NAMED_VALUE.captures(&text[name.end()..]).filter(|_| name.start() >= copied) else {
            continue;
        };
        // Only a flag takes its value after a blank.
        if !found[1].trim().is_empty() || name.as_str().starts_with('-') {
            clean.extend([&text[copied..name.end()], &found[1], REMOVED]);
            copied = name.end() + found[0].len();
        }
    }
    clean.push_str(&text[copied..]);
    let clean = URL_CREDENTIALS.replace_all(&clean, |_: &Captures| format!("://{REMOVED}@"));
    KNOWN_TOKEN.replace_all(&clean, REMOVED).into_owned()
}

/// By whole words, so that `--max-num-batched-tokens` and `--tokenizer` keep their values.
fn names_secret(name: &str) -> bool {
    const ENDINGS: [&str; 14] = [
        "key",
        "keys",
        "token",
        "secret",
        "secrets",
        "password",
        "passwd",
        "passphrase",
        "credential",
        "credentials",
        "authorization",
        "signature",
        "cookie",
        "apikey",
    ];
    const WORDS: [&str; 6] = ["auth", "pass", "pwd", "pat", "sig", "dsn"];
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(['-', '_', '.']).collect();
    let last = words.last().copied().unwrap_or_default();
    ENDINGS.iter().any(|ending| last.ends_with(ending))
        || WORDS.contains(&last)
        || words.iter().any(|word| ["secret", "password"].contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(command: &[&str]) -> String {
        without_secrets(&command.iter().map(|&argument| argument.to_owned()).collect::<Vec<_>>()).join(" ")
    }

    #[test]
    fn secrets_go_in_every_form() {
        let commands: [&[&str]; 15] = [
            &["--api-key", "hunter2", "hunter2", "--port", "80"],
            &["--api-key", "-hunter2"],
            &["--hf-token=hunter2"],
            &["env", "HF_TOKEN=hunter2", "AWS_SECRET_ACCESS_KEY=hunter2"],
            &["--ssl-keyfile-password", "hunter2"],
            &["sh", "-c", "vllm serve m --api-key hunter2 && X_PASSWORD='a hunter2' y"],
            &["--config", r#"{"a": 1, "apiKey": "hunter2", "keys": ["hunter2", "hunter2"]}"#],
            &["redis://user:hunter2@host:6379"],
            &["https://host/x?a=1&access_token=hunter2&sig=hunter2"],
            &["-H", "Authorization: Bearer hunter2"],
            &["--header", "Authorization: Token hunter2"],
            &["hf_hunter2hunter2hunter2"],
            &["sk-proj-hunter2hunter2hunter2"],
            &["python", "-c", "login(token='hunter2')"],
            &["--opt=password=hunter2"],
        ];
        for command in commands {
            assert!(!clean(command).contains("hunter2"), "{}", clean(command));
        }
        assert_eq!(clean(commands[0]), "--api-key <redacted> <redacted> --port 80");
    }

    #[test]
    fn ordinary_settings_stay() {
        let command = [
            "vllm",
            "serve",
            "org/model",
            "--max-num-batched-tokens",
            "8192",
            "--tokenizer",
            "t",
            "--kv-cache-dtype=fp8",
            "--eos-token-id",
            "2",
        ];
        assert_eq!(clean(&command), command.join(" "));
    }
}
