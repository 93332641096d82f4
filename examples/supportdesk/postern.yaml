# The support desk of `postern demo`. To run it yourself, first:
#   go install ./examples/supportdesk/cmd/support-server
version: 1
hosts:
  desk: {attest_peers: true, words_vouch: true}  # its users are signed-in staff
servers:
  support:
    command: support-server
    tools:
      search_tickets: {effect: read}             # customers write these
      lookup_account:
        effect: read
        bind: {id: session.account_id}           # the model cannot pick the account
        vouch: {email: $.email}                  # the address on file, not the display name
      post_note: {effect: write, bind: {account_id: session.account_id}}
      email_customer: {effect: send, guard: {to: email}, content: [subject, body]}
      refund:
        effect: destroy
        bind: {account_id: session.account_id}
        budget: {sum: amount, max: 200, per: session.account_id, period: 24h}
      export_customers: {effect: read}
rules:
  - {name: refunds.small, tool: support.refund, when: args.amount > 0 && args.amount <= 50, decision: allow}
  - {name: refunds.huge, tool: support.refund, when: args.amount > 5000, decision: deny}
