# One tool that runs in the host's own process. See docs/hosts.md.
version: 1
hosts:
  shop: {attest_peers: true}   # its users are signed in; their words vouch for nothing
servers:
  billing:
    host: shop
    tools:
      refund:
        effect: destroy
        description: Refunds an amount to the customer.
        schema:
          type: object
          properties: {account_id: {type: string}, amount: {type: number}}
          required: [account_id, amount]
        bind: {account_id: session.account_id}
        budget: {sum: amount, max: 200, per: session.account_id, period: 24h}
        keep: [args.amount, result.refund_id]
rules:
  - {name: refunds.small, tool: billing.refund, when: args.amount > 0 && args.amount <= 50, decision: allow}
