# shellcheck shell=bash
# Sourced by every command and step. The hosts share a kernel, so a lock shows two attempts at once.
exec 9>"$ROUND/locks/$SOS_EXEC_TASK"
flock -n 9 || echo "$SOS_EXEC_TASK, attempt $SOS_EXEC_ATTEMPT on $SOS_EXEC_HOST at $EPOCHREALTIME" >>"$ROUND/overlaps"
echo "$SOS_EXEC_TASK" >>"$ROUND/starts"

# Outlasts any fence and ignores SIGTERM, so only SIGKILL keeps it apart from its next attempt.
hold() {
    trap '' TERM
    until [ -e "$ROUND/go" ]; do sleep 0.3; done
}

leave_daemon() {
    (setsid sleep 3600 9>&- &>/dev/null &)
}
