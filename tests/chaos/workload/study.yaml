# Every step appends, so a result is wrong if any part of an interrupted attempt survives.
env:
  sources: ['. "$ROUND/attempt.sh"']
parameters:
  cross:
    N: {from: 1, to: 30}
    HOLDER: [1, 2]
steps:
  base:
    cmd: echo 1000 >> base.txt; leave_daemon
    outputs: [base.txt]
  hold:
    cmd: echo $(HOLDER) >> held.txt; hold
    outputs: [held.txt]
  square:
    cmd: echo $(( $(N) * $(N) )) >> square.txt; sleep 0.$(N)
    outputs: [square.txt]
  add:
    depends: [base, square]
    cmd: echo $(( $(cat $(base.workspace)/base.txt) + $(cat $(square.workspace)/square.txt) )) >> sum.txt; sleep 0.5
    outputs: [sum.txt]
  wide:
    depends: [base]
    resources: {nodes: 2}
    cmd: wc -l < "$SOS_EXEC_HOSTFILE" >> hosts.txt; sleep 2
    outputs: [hosts.txt]
  gather:
    depends: [add_*, hold_*, wide]
    cmd: cat $(add.workspace)/*/sum.txt $(hold.workspace)/*/held.txt $(wide.workspace)/hosts.txt | sort -n >> all.txt
    outputs: [all.txt]
