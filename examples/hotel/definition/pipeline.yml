description: Revenue of a Brazilian hotel chain, from its own booking system and from travel agencies.
consumers:
  - name: painel_receita
    type: dashboard
    owner: financeiro@example.com
    reads:
      - gold.fato_receita.mes
      - gold.fato_receita.regiao
      - gold.fato_receita.receita
