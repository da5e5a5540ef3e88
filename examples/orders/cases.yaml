- id: plain
  email: Please send us 12 staplers.
  answer: {item: stapler, quantity: 12}
- id: corrected
  email: We need 5 chairs. Sorry, make that 8.
  answer: {item: chair, quantity: 8}
- id: in-words
  email: Could I order two dozen notebooks?
  answer: {item: notebook, quantity: 24}
