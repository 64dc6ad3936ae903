# Greets three people in two languages, side by side, then gathers the greetings.
#   sos-exec run examples/hello.yaml -o hello-results
name: hello

parameters:
  cross:
    GREETING: [Hello, Bonjour]
    NAME: [Ada, Grace, Edsger]

steps:
  greet:
    cmd: echo "$(GREETING), $(NAME)! From $SOS_EXEC_HOST." > greeting.txt

  gather:
    depends: [greet_*]
    cmd: cat "$(greet.workspace)"/*/greeting.txt > all.txt
    outputs: [all.txt]
