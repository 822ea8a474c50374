import pytest


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/bin/curl -u SECRET", "curl"),
        ("A=SECRET B='x SECRET' C=x\\ SECRET $HOME/bin/sync SECRET", "sync"),
        ("A=$(echo SECRET) B=`echo SECRET` sync", "sync"),
        ('A="$(echo "x SECRET y")" sync', "sync"),
        ("A=${B:-x SECRET y} sync", "sync"),
        ("A=(x SECRET) sync", "sync"),
        ("env A=SECRET nice sync SECRET", "sync"),
        ("env '-u' SECRET sync", "sync"),
        ("cd ';' SECRET && sync", "sync"),
        ("cd /srv 2>&1 >&SECRET; >SECRET sync", "sync"),
        ("cd /srv # ; SECRET", "cd"),
        ("[[ x && SECRET ]] && sync", "sync"),
        ("test -x /SECRET || { cd / && run-parts SECRET; }", "run-parts"),
        ("if [ -x /SECRET ]; then (sync SECRET); fi", "sync"),
        ("'curl https://example.com/SECRET'", "command"),
        ("env --unheard-of SECRET sync", "env"),
        ("cd /srv && venv/bin/python3.11 -u manage.py clearsessions --key SECRET", "manage.py:clearsessions"),
        ("python3 -m reports.weekly SECRET", "reports.weekly"),
        ("python3 -c 'SECRET'", "python3"),
        ("python3 >/dev/null send.py SECRET", "send.py"),
        ("$PYTHON $APP/send.py SECRET", "send.py"),
        ("$(which php) -d a=SECRET artisan schedule:run >> /dev/null 2>&1", "artisan:schedule:run"),
        ("flock -xn /SECRET timeout -k 5 1h ionice -c3 nice -n 19 /opt/backup.sh SECRET", "backup.sh"),
        ("flock -w 0 /SECRET -c 'cd /srv; ./backup.sh weekly'", "backup.sh:weekly"),
        ("""bash -lc "cd $APP && A=SECRET bundle exec rake db:sessions:trim" """, "rake:db:sessions:trim"),
        ("su - SECRET -c 'java -Xmx1g -Dkey=SECRET -jar /opt/report.jar'", "report.jar"),
        ("runuser -l SECRET -c 'npm run -s digest'", "npm:digest"),
        ("runuser -u SECRET -- perl -w tidy.pl", "tidy.pl"),
        ("sshpass -p SECRET ssh -p 22 SECRET@host 'systemctl restart nginx'", "systemctl:restart:nginx"),
        ("docker exec -e A=SECRET -u www db mysqldump -pSECRET | gzip > SECRET", "mysqldump"),
        ("docker compose -f SECRET run --rm web python manage.py migrate", "manage.py:migrate"),
        ("docker run --rm acme/mailer:2 SECRET", "docker:mailer"),
        ("curl -s https://ping.example.com/SECRET/start && /opt/job; echo SECRET", "job"),
        ("curl -u a:SECRET https://b:SECRET@SECRET.example.com/SECRET?a=1&SECRET", "curl:example.com"),
        ("wget -qO- 'https://example.com/wp-cron.php?SECRET'", "wget:wp-cron.php"),
        ("pgrep -f SECRET || nohup /opt/agent SECRET &", "agent"),
        ("sleep $((RANDOM \\% 60)); . ~/.profile; certbot -q renew", "certbot:renew"),
        ("cd / && run-parts --report /etc/cron.daily", "run-parts:cron.daily"),
        ("eval $(rbenv init -); docker ps | grep -q web && rake -s sitemap:refresh", "rake:sitemap:refresh"),
        ("php bin/adminconsole cache:warm SECRET", "adminconsole:cache:warm"),
        ("/opt/backup correcthorse", "backup"),
        ("echo 'unclosed ; SECRET", "echo"),
        ("nice " * 1000 + "sync", "nice"),
        ("cat%SECRET", "cat"),
        ("/bin/é<SECRET", "command"),
        ("x" * 200 + " SECRET", "x" * 45),
    ],
)
def test_a_default_name_says_what_runs_and_holds_no_secret(read, command, name):
    (entry,) = read(f"@daily {command}").entries
    assert entry.name == name
    assert "SECRET" not in repr(entry).replace(str(entry.file), "")


def test_namesakes_are_numbered_around_the_names_that_are_chosen(read):
    entries = read("@daily curl a\n@daily curl b\n# tickwatch: name=curl:2\n@daily other\n").entries
    assert [entry.name for entry in entries] == ["curl", "curl:3", "curl:2"]


@pytest.mark.parametrize(
    ("text", "comment"),
    [
        ("## Send the\n# tickwatch: timeout=5\n#   invoices\n@daily x", "Send the invoices"),
        ("# Above\n@daily x '# no' # Beside", "Beside"),
        ("# Far above\n\n@daily x", ""),
        ("# Help text\n# m h  dom mon dow   command\n@daily x", ""),
        ("# Another job's\n# 0 0 * * * y hunter2\n@daily x", ""),
        ("# Nightly\n# The password is hunter2\n# mysql -phunter2\n#KEY=hunter2\n@daily x # token: hunter2", "Nightly"),
    ],
)
def test_a_line_has_its_own_comment_without_secrets(read, text, comment):
    assert read(text).entries[0].comment == comment
