//! A user's rules, good and bad.

use names::{FrameView, MAX_RULES_BYTES, Rules, RulesError};

/// The example of the manual, so that it cannot go stale.
fn documented_rules() -> &'static str {
    let manual = include_str!("../../../docs/reference/kernel-names.md");
    manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_documented_example_works_with_a_bom_and_crlf() {
    let rules = Rules::with_user_rules(&format!("\u{feff}{}", documented_rules().replace('\n', "\r\n"))).unwrap();
    let name = "void acme::mix_kernel<__half, 128, 64>(__half*)";
    let kernel = rules.describe(name, name);
    assert_eq!((kernel.label.as_str(), kernel.class.as_str()), ("Acme mix fp16 128x64", "gemm"));
    assert_eq!(rules.describe("pickWinner", "pickWinner").class, "sampling");

    let frames = ["/srv/acme/launch/run.py", "/srv/acme/model.py"].map(python_frame);
    assert_eq!(Rules::builtin().headline(&frames).frame, Some(0));
    assert_eq!(rules.headline(&frames).frame, Some(1));
}

fn python_frame(file: &str) -> FrameView<'_> {
    FrameView { python: true, function: "f", file, image: "" }
}

#[test]
fn a_users_rules_win() {
    let name = "nvjet_tst_128x64_64x8_2x1_v_bz_TNT";
    let with = |text| Rules::with_user_rules(text).unwrap();
    let kernel = with("[[kernel]]\nfunction = ['nvjet_*']\nlabel = 'mine'\nclass = 'moe'").describe(name, name);
    assert_eq!((kernel.label.as_str(), kernel.class.as_str()), ("mine", "moe"));
    let kernel = with("[[vocabulary]]\nclass = 'moe'\nwords = ['nvjet']").describe(name, name);
    assert_eq!((kernel.library.as_deref(), kernel.class.as_str()), (Some("cuBLAS"), "moe"));
    assert_eq!(with("").describe(name, name), Rules::builtin().describe(name, name));

    let frames = ["/x/vllm/model_executor/layers/linear.py", "/x/model.py"].map(python_frame);
    assert_eq!(with("[[frame]]\nrole = 'own'\nfile = ['layers/linear.py']").headline(&frames).frame, Some(0));
}

#[test]
fn mistakes_name_the_place_and_the_fix() {
    let cases = [
        ("[[kernel]]\nfunction = ['a']\nclass = 'matmul'", "line 3, column 9", "use one of gemm, attention"),
        ("\u{feff}[[kernel]]\r\nfunction = ['a']\r\n  lable = 'x'", "line 3, column 3", "`label`"),
        ("[[kernel]]\nfunction\u{a0}=\u{a0}['a']\n\u{a0}lable = 'x'", "line 3, column 2", "`label`"),
        ("[[kernels]]", "line 1, column 3", "`kernel`"),
        ("[kernel]\nfunction = ['a']", "line 1, column 1", "double brackets"),
        ("\n[[kernel]]\nlabel = 'x'", "line 2, column 1", "`function`: add it"),
        ("[[kernel]]\nfunction = 'a'", "line 2, column 12", "square brackets"),
        ("[[kernel]]\nfunction = []", "line 2, column 12", "list a name"),
        ("[[kernel]]\nfunction = ['a']\nmatch = '(x'", "line 3, column 9", "bad regular expression"),
        ("[[kernel]]\nfunction = ['a']\nmatch = '(x{999}){999}'", "line 3, column 9", "size limit"),
        ("[[kernel]]\nfunction = ['a']\nmatch = \"\\d\"", "line 3, column 11", "single quotes"),
        ("[[kernel]]\nfunction = ['a']\nlabel = '{tiel}'", "line 3, column 9", "(?<tiel>"),
        ("[[kernel]]\nfunction = ['a']\nlabel = '{tile'", "line 3, column 9", "unpaired brace"),
        ("[[kernel]]\nfunction = ['a']\ndefaults = { dtype = 'x' }", "line 3, column 14", "data_type"),
        ("[[vocabulary]]\nclass = 'moe'\nwords = ['a.*b']", "line 3, column ", "only at an end"),
        ("[[frame]]\nrole = 'plumbing'", "line 1, column 1", "add `function`"),
        ("[[frame]]\nrole = 'skip'", "line 2, column 8", "`plumbing`"),
    ];
    for (text, place, fix) in cases {
        let message = Rules::with_user_rules(text).unwrap_err().to_string();
        assert!(message.starts_with(place) && message.contains(fix), "{text:?} gave {message:?}");
    }
}

#[test]
fn size_and_nesting_are_limited() {
    assert!(Rules::with_user_rules(&" ".repeat(MAX_RULES_BYTES)).is_ok());
    let bytes = MAX_RULES_BYTES + 1;
    assert_eq!(Rules::with_user_rules(&" ".repeat(bytes)).unwrap_err(), RulesError::TooLarge { bytes });
    assert!(Rules::with_user_rules(&format!("affixes = {}", "[".repeat(100_000))).is_err());
}
