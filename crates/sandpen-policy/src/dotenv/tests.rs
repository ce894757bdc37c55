use std::path::Path;

use super::{Notes, StandIns, is_named};

const VALUE: &str = "q7Lm2Xv9Rt4Kp8Zw3Nb6Yc";
const PATH: &str = "/nowhere/.env";

fn stand_ins(notes: Option<&Path>) -> StandIns {
    StandIns::new([1; 32], Default::default(), Notes::new(notes))
}

fn shown(text: &str) -> Option<String> {
    stand_ins(None).shown(PATH.as_ref(), text.as_bytes()).map(|shown| String::from_utf8(shown).unwrap())
}

#[test]
fn only_dotenv_files_that_are_no_templates_count() {
    assert!(
        [".env", "a/.env.local", ".ENV", ".env.example.bak", ".env_old", ".env-prod"]
            .iter()
            .all(|name| is_named(name.as_ref()))
    );
    assert!(
        ![".envrc", "a.env", ".env/a", ".env.example", ".env.test.sample", ".env-example"]
            .iter()
            .any(|it| is_named(it.as_ref()))
    );
}

/// The secret is between `«` and `»`.
#[test]
fn a_secret_gives_way_to_its_stand_in_and_all_else_stays() {
    for case in [
        "API_KEY=«V»",
        "\u{feff}export DB_PASSWORD = «two words» # mine\r\nPORT=1\r\n",
        "A_TOKEN=\"«a\\\"b\nc»\" # it's mine\nB='x'",
        "A_SECRET='«a #b»'",
        "A_SECRET=`«V»`",
        "A_SECRET=«a#b»",
        "A_SECRET=«\"a\"b»",
        "A_SECRET=«\"V»\nPORT=\"1\"",
        "A_SECRET: «V»",
        "'A_SECRET'=«V»",
        "DB_PASS=«4711»",
        "PASSWORD_PROD=«hunter»",
        "## OLD_KEY=«V»",
        "PORT=1 # TOKEN=«V»",
        "# the old one was «ghp_V»",
        "ANYTHING=«sk_live_V»",
        "NEWS_API=«V»",
        "AZURE_STORAGE_KEY=«V»",
        "ACTIVE_RECORD_ENCRYPTION_PRIMARY_KEY=«V»",
        "JWT_SECRET_EMAIL=«V»",
        "PUBLIC_API_PRIVATE_KEY=«V»",
        "RPC_URL=https://a.test/v2/«V»",
        "BLOBS=https://a.test/b?sv=1&sig=«V»",
        "NEXT_PUBLIC_MODEL=«sk-V»",
        "HEADER_AUTH=Bearer «V»",
        "DATABASE_URL=postgres://me:«p@ss/w0rd»@db.test:5432/app?ssl=1",
        "DATABASE_URL=postgres://${USER:-me}:«V»@${HOST}/app",
        "CACHE=redis://:«V»@localhost",
        "DB=me:«V»@tcp(db:3306)/app",
        "REPORTS_DSN=https://«V»@a.test/1",
        "CHAT_WEBHOOK_URL=https://a.test/services/T1/«V»",
        "FEED=https://a.test/?a=1&token=«V»&b=2",
        "DB=\"Server=a;Password=«V»;Port=1\"",
        "ACCOUNT='{\"id\": \"a\", \"client_secret\": \"«V»\"}'",
        "PASSWORD=${OTHER:-«V»}",
        "PEM=\"«-----BEGIN RSA PRIVATE KEY-----\nV\n-----END RSA PRIVATE KEY-----»\"\nA=1",
    ] {
        let case = case.replace("«V", &format!("«{VALUE}")).replace("V»", &format!("{VALUE}»"));
        let case = case.replace("\nV\n", &format!("\n{VALUE}\n"));
        let [before, value, after] = case.split(['«', '»']).collect::<Vec<_>>()[..] else { panic!("{case}") };
        let stand_in = stand_ins(None).stand_in(value.as_bytes());
        assert_eq!(shown(&[before, value, after].concat()), Some([before, &stand_in, after].concat()), "{case}");
    }
}

#[test]
fn settings_references_and_placeholders_stay() {
    let text = "PORT=3000 API_KEY= REDIS_PASSWORD=null DB_PASSWORD=postgres API_KEY=your-api-key-here TOKEN=<token> \
        API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx SECRET=changeme JWT_EXPIRES_IN=7d JWT_ALGORITHM=HS256 MAX_TOKENS=4096 \
        AUTH_URL=http://localhost:3000/auth AUTH_PROVIDER=google COOKIE_DOMAIN=a.test PASSWORD_MIN_LENGTH=8 USE_AUTH=true \
        SMTP_AUTH=login SORT_KEY=created_at OAUTH_CLIENT_ID=q7Lm2Xv9Rt4Kp8Zw3Nb6Yc APP_CREDENTIALS=./key.json \
        PRIVATE_KEY=/run/secrets/key NEXT_PUBLIC_ANON_KEY=eyJq7Lm2Xv9Rt4Kp8Zw3Nb6Yc PASSWORD=${OTHER} PASSWORD=$OTHER \
        DATABASE_URL=postgres://${USER}:${PASSWORD}@db/app DATABASE_URL=postgres://postgres:postgres@localhost/app \
        VITE_MAPS_API_KEY=AIzaq7Lm2Xv9Rt4Kp8Zw3Nb6Yc REFRESH_TOKEN_VALIDITY=2592000 MAX_TOKENS_OUT=128000 \
        STRIPE_PRICE_PRO=price_q7Lm2Xv9Rt4Kp8Zw3Nb6Yc CACHE=q7Lm2Xv9Rt4Kp8Zw3Nb6Yc.a.test PASSWORD_HASHER=argon2 \
        CAPTCHA_SITE_KEY=q7Lm2Xv9Rt4Kp8Zw3Nb6Yc SPACE=9f86d081-884c-7d65-9a2f-eaa0c55ad015 S3_BUCKET=q7Lm2Xv9Rt4Kp8Zw3Nb6Yc \
        TOKENIZER=cl100k_base MAIL_FROM=me@a.test REGION=ASIA_PACIFIC_SOUTH_EAST IMAGE=app:1@sha256:ab";
    for line in text.split(' ').chain(["# Token: ask the team for it"]) {
        assert_eq!(shown(line), None, "{line}");
    }
}

#[test]
fn a_stand_in_keeps_the_vendor_and_the_length_and_depends_on_the_key() {
    let value = format!("sk-ant-{VALUE}{VALUE}");
    let stand_in = stand_ins(None).stand_in(value.as_bytes());
    assert!(stand_in.starts_with("sk-ant-sandpen") && stand_in.len() == value.len(), "{stand_in}");
    assert_ne!(stand_in, StandIns::new([2; 32], Default::default(), Notes::default()).stand_in(value.as_bytes()));
}

#[test]
fn other_encodings_are_hidden_and_come_back_as_they_were() {
    let wide = format!("\u{feff}A=é\r\nTOKEN={VALUE}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for real in [wide, [b"A=\xe9\nTOKEN=\xe9", VALUE.as_bytes()].concat()] {
        let mut stand_ins = stand_ins(None);
        let shown = stand_ins.shown(PATH.as_ref(), &real).unwrap();
        assert_eq!(stand_ins.real(PATH.as_ref(), &shown, &shown).unwrap(), real);
    }
}

#[test]
fn a_value_that_is_moved_out_of_a_secrets_place_stays_hidden_or_is_not_stored() {
    let (notes, path) = (tempfile::tempdir().unwrap(), Path::new(PATH));
    for folder in [Some(notes.path()), None] {
        let mut first = stand_ins(folder);
        let written = format!("NOTE={}\n", first.stand_in(b"two #words"));
        let real = first.real(path, &[], written.as_bytes()).ok();
        assert_eq!(real.as_deref(), folder.map(|_| &b"NOTE=two #words\n"[..]));
        real.inspect(|real| assert_eq!(stand_ins(folder).shown(path, real).unwrap(), written.as_bytes()));
    }
}

#[test]
fn a_stand_in_that_is_no_longer_known_leaves_the_value_as_it_is() {
    let (mut stand_ins, real) = (stand_ins(None), format!("TOKEN={VALUE}\n"));
    let shown = stand_ins.shown(PATH.as_ref(), real.as_bytes()).unwrap();
    let new = stand_ins.real(PATH.as_ref(), &shown, b"TOKEN=sandpen0123456789abcdef\nA=1\n").unwrap();
    assert_eq!(new, format!("{real}A=1\n").as_bytes());
}
